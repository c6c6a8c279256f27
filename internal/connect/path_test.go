package connect

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs/iwarp"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

func withPaths(t *testing.T, url string, portals ...string) (Options, error) {
	t.Helper()
	o := optionsFor(t, url)
	o.Portals = portals
	_, err := o.Resolve(t.Context(), Secrets{})
	return o, err
}

func mustResolve(t *testing.T, url string, portals ...string) Options {
	t.Helper()
	o, err := withPaths(t, url, portals...)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

const firstPath = "iscsi://u%hunter2@a/t/1?header_digest=crc32c&bind=eth0"

var pathSpellings = map[string]string{
	"B:3260,-1":                         "b:3260",
	"[2001:DB8::1]:860,1?bind=[::1]":    "[2001:db8::1]:860?bind=::1",
	"a":                                 "a:3260", // bind is not inherited, so this is another path
	"a?bind=eth0":                       "",
	"iscsi://a:3260,1/T/1?bind=eth0":    "",
	"iscsi://b":                         "b:3260",
	"iscsi://v%hunter3@b/t/1?bind=eth1": "b:3260?bind=eth1",
	"iscsi://b/other":                   "iscsi://b:3260/other/1",
	"iscsi://b/a b/7?auth=sha1&force_usn=S2&header_digest=none&target_user=x&target_password=hunter3": "iscsi://b:3260/a%20b/7?auth=sha1&header_digest=none&force_usn=S2",
}

func TestAPathIsStoredAsItDiffersFromTheFirstAndWithoutSecrets(t *testing.T) {
	for text, want := range pathSpellings {
		o := mustResolve(t, firstPath, text)
		if got := strings.Join(o.Portals, " "); got != want || strings.Contains(fmt.Sprintf("%+v %#v", o, o), "hunter") {
			t.Errorf("%s became %q, want %q", text, got, want)
		}
		again := o
		if _, err := again.Resolve(t.Context(), Secrets{}); err != nil || !reflect.DeepEqual(again, o) {
			t.Errorf("%v became %v, %v", o, again, err)
		}
	}
}

func FuzzParsePath(f *testing.F) {
	for text := range pathSpellings {
		f.Add(text)
	}
	first, _ := ParseURL(firstPath)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := first.ParsePath(text)
		if err != nil {
			return
		}
		p.CHAP, p.TargetCHAP = chap.Credentials{}, chap.Credentials{}
		stored := first.spell(p)
		if got, err := first.ParsePath(stored); err != nil || got != p || len(strings.Fields(stored)) != 1 {
			t.Fatalf("%q reads back as %#v, %v", stored, got, err)
		}
	})
}

func TestAPathHasItsOwnCredentialsOrElseThoseOfTheFirst(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secrets")
	if err := os.WriteFile(file, []byte("user = u\nsecret = first\nuser = w\nsecret = filed\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"b":                                 "u first, array mutual",
		"iscsi://b/other/0":                 "u first, array mutual",
		"iscsi://v%own@b":                   "v own,  ",
		"iscsi://w@b":                       "w filed,  ",
		"b?target_user=x&target_password=y": "u first, x y",
	} {
		o := optionsFor(t, "iscsi://u@a/t/1?target_user=array&target_password=mutual")
		o.Portals, o.CHAPFile = []string{text}, file
		if _, err := o.Resolve(t.Context(), Secrets{}); err != nil {
			t.Fatal(err)
		}
		for _, o := range []Options{o, o.ForLUN(9)} {
			p := o.Paths()[1]
			if got := fmt.Sprintf("%s %s, %s %s", p.CHAP.User, p.CHAP.Secret.Reveal(), p.TargetCHAP.User, p.TargetCHAP.Secret.Reveal()); got != want {
				t.Errorf("%s for LUN %d has %s, want %s", text, o.URL.LUN, got, want)
			}
		}
	}
}

func TestBadPathNamesTheCauseButNoSecret(t *testing.T) {
	for text, cause := range map[string]string{
		"iscsi://v%hunter3@b/t/1":          "same transport",
		"v%hunter3@b":                      "needs iser://",
		"iser://v:hunter3/t/1":             "port",
		"iser://v@b/t/1":                   "no secret",
		"b?data_digest=crc32c":             "no header and data digests",
		"b?bind=":                          "bind must be",
		"192.0.2.1?bind=2001:db8::1":       "bind is an IPv6 address",
		"b?force_usn=a b":                  "without spaces",
		"iser://v%hunter3@127.0.0.1/t/1":   "given twice",
		"b?target_password=hunter3&hunter": "option 2",
	} {
		if _, err := withPaths(t, "iser://127.0.0.1/t/1", text); KindOf(err) != BadInput || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func TestPathsWithOnePortalHaveNamesOfTheirOwn(t *testing.T) {
	o := mustResolve(t, "iscsi://a/t/1?bind=eth0", "a?bind=eth1", "a", "iscsi://b/other/1?bind=eth0", "c", "iscsi://c/other/2")
	want := []string{"a:3260?bind=eth0", "a:3260?bind=eth1", "a:3260", "b:3260", "c:3260/t/1", "c:3260/other/2"}
	if got := pathNames(o.Paths()); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// A fence skips the old path that has the name of the one in use.
func TestAnOldPathGetsThePresentOnesNameOnlyIfItIsThatPath(t *testing.T) {
	o := mustResolve(t, "iscsi://u%first@a/t/1", "iscsi://v%own@b/other/1?bind=eth1")
	for url, want := range map[string]string{
		"iscsi://b/other/1?bind=eth1": "b:3260 as v",
		"iscsi://b/other/1":           "iscsi://b:3260/other/1 as v",
		"iscsi://c/other/1":           "iscsi://c:3260/other/1 as v",
		"iscsi://a/third/1":           "iscsi://a:3260/third/1 as u",
	} {
		if p, name := recognize(mustParse(t, url), o.Paths()); name+" as "+p.CHAP.User != want {
			t.Errorf("%s is %s as %s, want %s", url, name, p.CHAP.User, want)
		}
	}
}

func TestPingOffReachesTheSession(t *testing.T) {
	off, standard := Options{PingInterval: PingOff}, Options{}
	if got := off.session([6]byte{}); !got.NoPing || got.PingInterval != 0 || standard.session([6]byte{}).NoPing {
		t.Errorf("got %+v", got)
	}
}

func TestEachPathHasMovesOfItsOwn(t *testing.T) {
	o := mustResolve(t, "iscsi://h/iqn.2026-01.test:t/0?bind=eth0", "h?bind=eth1")
	a, b := o.route(o.Paths()[0], "").(lun.Route), o.route(o.Paths()[1], "").(lun.Route)
	if a.Moves == nil || b.Moves == nil || a.Moves == b.Moves {
		t.Errorf("got %p and %p", a.Moves, b.Moves)
	}
}

func TestBindReachesEveryProviderAndOutlastsARedirect(t *testing.T) {
	for provider, want := range map[string]iscsi.Dialer{
		ProviderTCP:      tcp.Dialer{Addr: "b:1", Bind: "eth1"},
		ProviderIWARP:    diagnosingDialer{iser.Dialer{Provider: iwarp.Provider{Bind: "eth1"}, Addr: "b:1"}, "", "eth1"},
		ProviderRDMACore: iser.Dialer{Provider: rdmacore.Provider{Bind: "eth1"}, Addr: "b:1"},
	} {
		o := Options{Provider: provider, URL: URL{Bind: "eth1"}}
		if got := o.dialer("a:1").At("b:1"); got != want {
			t.Errorf("got %#v", got)
		}
	}
}
