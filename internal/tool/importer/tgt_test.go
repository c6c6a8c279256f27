package importer

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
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
