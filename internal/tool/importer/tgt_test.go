package importer

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/testkit/tgttest"
)

// Every tgt gives its first LUN the same designator and serial number.
func TestTwoTgtServersWithOneTargetName(t *testing.T) {
	for _, tc := range []struct {
		name   string
		sizes  [2]int64
		scsiID string
		want   int
	}{
		{"are two volumes", [2]int64{16 << 20, 32 << 20}, "", 2},
		{"are two volumes of one size", [2]int64{16 << 20, 16 << 20}, "", 2},
		{"are two volumes despite their scsi_id", [2]int64{16 << 20, 32 << 20}, "d15c0007", 2},
		{"are one volume by their scsi_id", [2]int64{16 << 20, 16 << 20}, "d15c0007", 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			nodes, dir := t.TempDir(), saved.Dir(t.TempDir())
			for i, size := range tc.sizes {
				tgt := tgttest.Start(t, tgttest.Disk(t, size))
				if tc.scsiID != "" {
					tgt.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "scsi_id="+tc.scsiID)
				}
				host, port, _ := net.SplitHostPort(tgt.Addr)
				record := fmt.Sprintf("node.name = %s\nnode.conn[0].address = %s\nnode.conn[0].port = %s\n", tgt.Name, host, port)
				if err := os.WriteFile(filepath.Join(nodes, fmt.Sprint(i)), []byte(record), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			for _, want := range []int{tc.want, 0} { // a second import finds them all
				p, err := New(t.Context(), dir, []string{nodes})
				if err != nil {
					t.Fatal(err)
				}
				if n := p.Save(); n != want || p.Problems != nil {
					t.Fatalf("saved %d, want %d: %+v", n, want, p.Report())
				}
			}
			kept, _ := dir.List()
			if len(kept) != tc.want || len(kept[0].Options.Portals) != 2-tc.want {
				t.Errorf("the saved attachments are %+v", kept)
			}
		})
	}
}

func TestIfacesOfALiveTarget(t *testing.T) {
	tgt := tgttest.Start(t, tgttest.Disk(t, 1<<20))
	tgt.Admin("bind", "target", "--tid", "1", "--initiator-address", "127.0.0.0/8")
	host, port, _ := net.SplitHostPort(tgt.Addr)
	const first, second, gone = "iface.ipaddress = 127.0.0.2\n", "iface.ipaddress = 127.0.0.3\n", "iface.net_ifacename = missing0\n"
	check := func(name, want, says string, ifaces ...string) {
		nodes := t.TempDir()
		for i, iface := range ifaces {
			record := fmt.Sprintf("node.name = %s\nnode.conn[0].address = %s\nnode.conn[0].port = %s\n%s", tgt.Name, host, port, iface)
			if err := os.WriteFile(filepath.Join(nodes, fmt.Sprint(i)), []byte(record), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		p, err := New(t.Context(), saved.Dir(t.TempDir()), []string{nodes})
		if err != nil || len(p.attachments) != 1 {
			t.Fatalf("%s: got %+v, %v", name, p, err)
		}
		o := p.attachments[0].saved.Options
		got := o.InitiatorName
		for _, u := range o.Paths() {
			got += "[" + u.Bind + "]"
		}
		if got != want || !strings.Contains(fmt.Sprint(p.warnings), says) {
			t.Errorf("%s: got %s with %q and %v", name, got, p.warnings, p.Problems)
		}
	}
	const one, two = "iface.initiatorname = iqn.2026-01.test:1\n", "iface.initiatorname = iqn.2026-01.test:2\n"
	check("a missing interface", "[127.0.0.2][missing0]", "bind=missing0 is kept", gone, first)
	check("an offload card's", "[]", "bind=missing0 is left out", gone+"iface.transport_name = bnx2i")
	check("a name each", "iqn.2026-01.test:1[127.0.0.2][127.0.0.3]", "will log in as", first+one, second+two)
}

// Like a port in standby, an offline LUN of tgt answers INQUIRY and refuses TEST UNIT READY.
func TestControllerThatServesNothingIsJoinedByWhatItsLUNsAreCalled(t *testing.T) {
	const other = "iqn.2026-01.test:other"
	file, nodes := tgttest.Disk(t, 1<<20), t.TempDir()
	tgt := tgttest.Start(t, file)
	tgt.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "scsi_id=1234abcd,scsi_sn=A")
	tgt.Admin("new", "target", "--tid", "2", "--targetname", other)
	tgt.Admin("bind", "target", "--tid", "2", "--initiator-address", "127.0.0.1")
	for number, names := range map[string]string{"1": "scsi_id=5678abcd,scsi_sn=B", "3": "scsi_id=1234abcd,scsi_sn=A"} {
		tgt.Admin("new", "logicalunit", "--tid", "2", "--lun", number, "--backing-store", file)
		tgt.Admin("update", "logicalunit", "--tid", "2", "--lun", number, "--params", names+",removable=1,online=0")
	}
	host, port, _ := net.SplitHostPort(tgt.Addr)
	for _, name := range []string{tgt.Name, other} {
		record := fmt.Sprintf("node.name = %s\nnode.conn[0].address = %s\nnode.conn[0].port = %s\nnode.conn[0].timeo.login_timeout = 30\n", name, host, port)
		if err := os.WriteFile(filepath.Join(nodes, name), []byte(record), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	p, err := New(t.Context(), saved.Dir(t.TempDir()), []string{nodes})
	if err != nil || len(p.attachments) != 1 {
		t.Fatalf("got %+v, %v", p, err)
	}
	got := fmt.Sprint(p.attachments[0].saved.Options.Portals)
	if got != fmt.Sprintf("[iscsi://%s/%s/3]", tgt.Addr, other) || len(p.Problems) != 1 || !strings.Contains(p.Problems[0].Error(), "LUN 1") {
		t.Errorf("the further paths are %s, with %q and %v", got, p.warnings, p.Problems)
	}
}
