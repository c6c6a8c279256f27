package e2e

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestDiscoverListsHundredsOfTargetsOfTGT(t *testing.T) {
	t.Parallel()
	image := tgttest.Disk(t, 1<<20)
	r, tgt := harness.New(t), tgttest.Start(t, image, image)
	tgt.Admin("new", "logicalunit", "--tid", "1", "--lun", "300", "--backing-store", image)
	want := []string{tgt.URL(1), tgt.URL(2), tgt.URL(300)} // LUN 0 is a controller
	// Long names make the reply outgrow any one PDU.
	for i := 2; i <= 200; i++ {
		tid, name := strconv.Itoa(i), fmt.Sprintf("iqn.2026-12.test:%0200d", i)
		tgt.Admin("new", "target", "--tid", tid, "--targetname", name)
		tgt.Admin("bind", "target", "--tid", tid, "--initiator-address", "127.0.0.1")
		tgt.Admin("new", "logicalunit", "--tid", tid, "--lun", "1", "--bstype", "null", "--backing-store", "none")
		want = append(want, "iscsi://"+tgt.Addr+"/"+name+"/1")
	}
	live := r.LoginSocket(tgt.URL(1))

	result := r.Must("discover", "iscsi://"+tgt.Addr)
	got := strings.Fields(result.Stdout)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) || result.Stderr != "" {
		t.Errorf("got %d URLs, want %d: %s%s", len(got), len(want), result.Stdout, result.Stderr)
	}
	var stats struct{ Reconnects int }
	live.Open().Expect(0, make([]byte, 512))
	if r.JSON(&stats, "stats", live.Device); stats.Reconnects != 0 {
		t.Error("discover ended the session of an attachment")
	}
}

func TestDiscoverCarriesOnPastAPortalThatIsDown(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	// tgt lists only portals that it listens on, so the dead one is a redirect's.
	tgt.Admin("new", "target", "--tid", "2", "--targetname", "iqn.2026-12.test:moved")
	tgt.Admin("bind", "target", "--tid", "2", "--initiator-address", "127.0.0.1")
	down, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Fatal(err)
	}
	defer down.Close()
	go func() {
		if conn, err := down.Accept(); err == nil {
			conn.Close()
		}
	}()
	redirect(tgt, "2", down.Addr().String())
	if got := r.Refused(0, down.Addr().String(), "discover", "iscsi://"+tgt.Addr); got.Stdout != tgt.URL(1)+"\n" {
		t.Errorf("got %q", got.Stdout)
	}
}

func TestDiscoveryHasItsOwnSecretsOnTGT(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	portal := "iscsi://" + tgt.Addr
	bindAccount(tgt, "alice", "--tid", "1")
	r.Refused(24, "did not let", "discover", portal)

	bindAccount(tgt, "scout")
	portal = withUser(portal, "alice%hunter2-of-alice")
	r.Refused(24, "--discovery-chap-file", "discover", portal)
	var got []map[string]any
	r.JSON(&got, "discover", portal, "--discovery-chap-file", r.SecretFile("user = scout", "secret = hunter2-of-scout"))
	if want := fmt.Sprintf("[map[lun:1 portal:%s target:%s url:%s]]", tgt.Addr, tgt.Name, tgt.URL(1)); fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestDiscoverWithoutADiskExits21(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t)
	r.Refused(21, "found no disk", "discover", "iscsi://"+tgt.Addr)
	tgt.Admin("unbind", "target", "--tid", "1", "--initiator-address", "127.0.0.1")
	if got := r.Refused(21, "found no disk", "discover", "iscsi://"+tgt.Addr, "--json"); got.Stdout != "[]\n" {
		t.Errorf("got %q", got.Stdout)
	}
}
