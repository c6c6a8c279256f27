package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/pi"
)

// Every secret here has "hunter" in it.
var (
	guarded = clienttest.Options{User: "alice", Secret: "hunter-of-alice", TargetUser: "array", TargetSecret: "hunter-of-array"}
	alice   = client.NewCredentials(guarded.User, guarded.Secret)
	array   = client.NewCredentials(guarded.TargetUser, guarded.TargetSecret)
	wrong   = client.NewCredentials(guarded.User, "hunter-of-nobody")
)

func withUser(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }

func checkWording(t *testing.T, err error) {
	t.Helper()
	for _, word := range []string{"hunter", " --", "LIBISCSI", "NoSessionAuth"} {
		if text := fmt.Sprintf("%v %+v", err, err); strings.Contains(text, word) {
			t.Errorf("the error has %q in it: %s", word, text)
		}
	}
	if code := exit.CodeOf(err); code != exit.Failure {
		t.Errorf("the error has the exit code %d: %v", code, err)
	}
}

func TestFailedOpenTellsNoSecretAndLeavesNothingRunning(t *testing.T) {
	target, plain := start(t, guarded), start(t, clienttest.Options{NoPI: true})
	t.Setenv("LIBISCSI_CHAP_USERNAME", guarded.User) // which a library must not look at
	t.Setenv("LIBISCSI_CHAP_PASSWORD", guarded.Secret)
	nowhere := "iser://" + tgttest.ReservePort(t) + "/" + target.Name + "/0"
	for _, c := range []struct {
		url   string
		o     client.Options
		want  error  // if there is one to test for
		words string // in its text
	}{
		{url: "", words: "bad URL"},
		{url: "iser://alice%hunter@@host/iqn/0", words: "bad URL"},
		{url: "iser://alice%hunter@host/iqn/zero", words: "bad URL"},
		{url: "iser://alice%hunter@" + target.Portal, words: "no target"},
		{url: withUser(target.URL, "alice"), words: "no secret"},
		{url: target.URL, words: "CHAP"},
		{url: withUser(target.TCPURL, "alice%hunter-of-nobody"), want: iscsi.ErrInitiatorProof},
		{url: target.URL, o: client.Options{CHAP: wrong}, want: iscsi.ErrInitiatorProof},
		{url: target.URL, o: client.Options{CHAP: alice, TargetCHAP: wrong}, want: iscsi.ErrTargetProof},
		{url: nowhere, o: client.Options{CHAP: alice}, want: block.ErrTransport},
		{url: plain.URL + "7", want: lun.ErrNoLUN},
		{url: plain.URL, o: client.Options{PI: lun.PIRequire}, want: lun.ErrNoPI},
		{url: plain.URL, o: client.Options{PI: 9}, words: "PI"},
		{url: plain.URL, o: client.Options{Queues: -1}, words: "Queues"},
		{url: plain.URL, o: client.Options{Queues: lun.MaxQueues + 1}, words: "Queues"},
		{url: plain.URL, o: client.Options{Portals: []string{"[::1"}}, words: "Portals"},
		{url: plain.URL, o: client.Options{Portals: make([]string, lun.MaxPaths)}, words: "at most 15 Portals"},
		{url: plain.URL, o: client.Options{Provider: "pigeon"}, words: "Provider"},
		{url: plain.URL, o: client.Options{InitiatorName: "a\x00b"}, words: "InitiatorName"},
		{url: plain.URL, o: client.Options{LoginTimeout: -1}, words: "LoginTimeout"},
		{url: plain.URL, o: client.Options{ISID: [6]byte{0x80, 5: 1}}, words: "ISID"},
	} {
		before := goleak.IgnoreCurrent()
		disk, err := client.Open(t.Context(), c.url, &c.o)
		if disk != nil || err == nil || c.want != nil && !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.words) {
			t.Fatalf("%+v: Open gave %v, %v", c, disk, err)
		}
		checkWording(t, err)
		goleak.VerifyNone(t, before)
	}
}

func TestOpenEndsWithItsContextOrItsTimeout(t *testing.T) {
	tap := startTap(t, start(t, guarded).TCPURL)
	tap.hold()
	cause := errors.New("the user has left")
	cancelled, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	before := goleak.IgnoreCurrent()
	for _, c := range []struct {
		ctx     func() context.Context
		timeout time.Duration
		want    []error
	}{
		{func() context.Context { return cancelled }, 0, []error{context.Canceled, cause}},
		{func() context.Context {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(30*time.Millisecond, func() { cancel(cause) })
			return ctx
		}, 0, []error{context.Canceled, cause}},
		{func() context.Context { return briefly(t) }, 0, []error{context.DeadlineExceeded}},
		{t.Context, 30 * time.Millisecond, []error{block.ErrTransport}},
	} {
		_, err := client.Open(c.ctx(), tap.URL, &client.Options{CHAP: alice, LoginTimeout: c.timeout})
		for _, want := range c.want {
			wantError(t, "Open", err, want)
		}
		checkWording(t, err)
	}
	tap.cut()
	goleak.VerifyNone(t, before)
}

func TestDiskOutlivesTheContextThatOpenedIt(t *testing.T) {
	tap := startTap(t, start(t, guarded).TCPURL)
	ctx, cancel := context.WithCancel(t.Context())
	events := make(chan lun.Event, 64)
	disk, err := client.Open(ctx, tap.URL, &client.Options{CHAP: alice, TargetCHAP: array, Events: func(e lun.Event) { events <- e }})
	cancel()
	must(t, err)
	tap.cut()
	if e := <-events; e.Kind != lun.EventConnectionLost {
		t.Errorf("the first event is %+v", e)
	}
	must(t, errorOf(disk.WriteAt([]byte("still here"), 0)))
	must(t, disk.Close())
}

func TestOptionsPrintNoSecret(t *testing.T) {
	o := client.Options{CHAP: alice, TargetCHAP: array}
	encoded, err := json.Marshal(o.CHAP) //nolint:staticcheck // that it shows nothing is the point
	must(t, err)
	text := string(encoded)
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		text += fmt.Sprintf(verb+verb+verb, o, &o, struct{ hidden client.Options }{o})
	}
	o.Portals = []string{"iser://bob%hunter@b/t/0?target_password=hunter"}
	if text += fmt.Sprintf("%v %#v", &o, o); strings.Contains(text, "hunter") || !strings.Contains(text, "@b/t/0") {
		t.Error(text)
	}
}

func TestByDefaultPIIsUsedAndNoDiskDisturbsAnother(t *testing.T) {
	target := start(t, clienttest.Options{})
	first, second := open(t, target.URL, nil).LUN().Info(), open(t, target.URL, &client.Options{}).LUN().Info()
	if first.PIType != pi.Type1 || first.Sessions.ISID == second.Sessions.ISID {
		t.Errorf("PI type %d, ISIDs %x and %x", first.PIType, first.Sessions.ISID, second.Sessions.ISID)
	}
}

func TestIOWaitsForALostConnectionUnlessRecoveryIsOff(t *testing.T) {
	target := start(t, clienttest.Options{})
	tap := startTap(t, target.TCPURL)
	patient, hasty := open(t, tap.URL, nil), open(t, tap.URL, &client.Options{RecoveryTimeout: client.NoRecovery})
	twoPaths := open(t, tap.URL, &client.Options{Portals: []string{target.TCPPortal}})
	tap.unplug()
	wantError(t, "without recovery", errorOf(hasty.ReadAt(make([]byte, 1), 0)), block.ErrTransport)
	wantError(t, "by default", errorOf(patient.ReadAtContext(briefly(t), make([]byte, 1), 0)), context.DeadlineExceeded)
	expect(t, twoPaths, 0, make([]byte, 1))
}

func TestStableISIDFencesAnEarlierRunThatHadMoreQueues(t *testing.T) {
	ours, tgt := start(t, clienttest.Options{}), tgttest.Start(t, tgttest.Disk(t, diskSize))
	for _, c := range []struct{ url, portal, name string }{{ours.TCPURL, ours.TCPPortal, ours.Name}, {tgt.URL(1), tgt.Addr, tgt.Name}} {
		o := &client.Options{InitiatorName: "iqn.2026-01.com.example:host", ISID: [6]byte{0x80, 1, 2, 3}}
		var left []*iscsi.Session
		for _, queue := range []byte{0, 1, lun.MaxQueues - 1} {
			cfg := iscsi.Config{InitiatorName: o.InitiatorName, TargetName: c.name, ISID: o.ISID}
			cfg.ISID[5] = queue
			s, err := iscsi.Login(t.Context(), tcp.Dialer{Addr: c.portal}, cfg)
			must(t, err)
			defer s.Close(errors.New("the test is over"))
			left = append(left, s)
		}

		tap := startTap(t, c.url)
		disk := open(t, tap.URL, o)
		if sent := tap.seen(); !sent[len(sent)-1].ordered {
			t.Errorf("%s: Open did not end by waiting for the older commands", c.name)
		}
		for i, s := range left {
			select {
			case <-s.Done():
			case <-time.After(10 * time.Second):
				t.Fatalf("%s: earlier session %d lives on", c.name, i)
			}
		}
		must(t, errors.Join(errorOf(disk.WriteAt([]byte("newer"), 0)), disk.Close()))
		if n := disk.LUN().Stats().Reconnects; n > 0 {
			t.Errorf("%s: the fence cost the Disk %d of its own sessions", c.name, n)
		}
	}
}

func TestStableISIDFencesAnEarlierRunThatSpread(t *testing.T) {
	target := start(t, guarded)
	o := &client.Options{
		InitiatorName: "iqn.2026-01.com.example:host", ISID: [6]byte{0x80, 1, 2, 3}, Spread: true, NoPing: true,
		CHAP: alice, Portals: []string{target.TCPURL + "?bind=127.0.0.2"},
	}
	spread := open(t, target.TCPURL, o)
	if got := spread.LUN().Info().Sessions.Paths; got != 2 {
		t.Errorf("it spreads over %d paths", got)
	}
	must(t, spread.Close())

	cfg := iscsi.Config{InitiatorName: o.InitiatorName, TargetName: target.Name, ISID: o.ISID, CHAP: iscsi.NewCredentials(guarded.User, guarded.Secret)}
	cfg.ISID[5] = lun.MaxQueues // the first queue of the second path
	left, err := iscsi.Login(t.Context(), tcp.Dialer{Addr: target.TCPPortal}, cfg)
	must(t, err)
	defer left.Close(errors.New("the test is over"))
	o.Spread = false
	open(t, target.TCPURL, o)
	select {
	case <-left.Done():
	case <-time.After(10 * time.Second):
		t.Error("the earlier session lives on")
	}
}

func TestStableISIDResetsTheLUNIfAPortalIsDown(t *testing.T) {
	var reset atomic.Bool
	disk := open(t, start(t, clienttest.Options{}).URL, &client.Options{
		ISID: [6]byte{0x80, 1}, Portals: []string{tgttest.ReservePort(t)},
		Events: func(e lun.Event) { reset.CompareAndSwap(false, e.Kind == lun.EventFencedByReset) },
	})
	must(t, errors.Join(errorOf(disk.WriteAt([]byte("newer"), 0)), disk.Close()))
	if !reset.Load() {
		t.Error("the sessions behind that portal were not fenced")
	}
}

func TestDiscoverListsURLsWithoutSecrets(t *testing.T) {
	target, tgt := start(t, guarded), tgttest.Start(t, tgttest.Disk(t, diskSize), tgttest.Disk(t, diskSize))
	for _, c := range []struct {
		portal string
		o      *client.Options
		want   []string
	}{
		{"iser://" + target.Portal, &client.Options{CHAP: alice}, []string{target.URL}},
		{"iscsi://alice%hunter-of-alice@" + target.TCPPortal + "?target_user=array&target_password=hunter-of-array&data_digest=crc32c",
			nil, []string{target.TCPURL + "?data_digest=crc32c"}},
		{"iser://" + target.Portal + ",-1?bind=lo", &client.Options{CHAP: alice}, []string{target.URL + "?bind=lo"}},
		{"iscsi://" + tgt.Addr, nil, []string{tgt.URL(1), tgt.URL(2)}},
	} {
		if got, err := client.Discover(t.Context(), c.portal, c.o); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("found %q, %v; want %q", got, err, c.want)
		}
	}

	_, err := client.Discover(t.Context(), "iser://"+target.Portal, &client.Options{CHAP: wrong})
	wantError(t, "a wrong secret", err, iscsi.ErrInitiatorProof)
	checkWording(t, err)

	tgt.Admin("new", "target", "--tid", "2", "--targetname", tgt.Name+"-guarded")
	tgt.Admin("bind", "target", "--tid", "2", "--initiator-address", "127.0.0.1")
	tgt.Admin("new", "account", "--user", guarded.User, "--password", guarded.Secret)
	tgt.Admin("bind", "account", "--tid", "2", "--user", guarded.User)
	if got, err := client.Discover(t.Context(), "iscsi://"+tgt.Addr, nil); len(got) != 2 || err == nil {
		t.Errorf("beside a target that refuses us, found %q, %v", got, err)
	}
}
