package clienttest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBothPortalsServeTheDiskThatWasAskedFor(t *testing.T) {
	for o, want := range map[clienttest.Options]string{
		{}: "67108864 512 1",
		{Size: 1 << 20, BlockSize: 4096, PIType: pi.Type3}:   "1048576 4096 3",
		{NoPI: true, User: "alice", Secret: "correct-horse"}: "67108864 512 0",
	} {
		target := clienttest.NewTarget(&o)
		defer target.Close()
		for _, path := range []iscsi.Dialer{iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}, tcp.Dialer{Addr: target.TCPPortal}} {
			disk, err := lun.Open(t.Context(), lun.Config{Paths: []iscsi.Dialer{path}, Session: iscsi.Config{
				InitiatorName: "iqn.2026-01.com.example:host", TargetName: target.Name, CHAP: iscsi.NewCredentials(o.User, o.Secret),
			}})
			if err != nil {
				t.Fatal(err)
			}
			info := disk.Info()
			if got := fmt.Sprintf("%d %d %d", info.Size, info.BlockSize, info.PIType); got != want {
				t.Errorf("size, block size and PI type are %s, want %s", got, want)
			}
			if err := disk.Close(t.Context()); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestNoFileIsLeft(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	target := clienttest.NewTarget(nil)
	if files, _ := os.ReadDir(dir); len(files) == 0 {
		t.Error("the disk is not in the temporary folder")
	}
	for range 2 {
		if err := target.Close(); err != nil {
			t.Error(err)
		}
	}
	for o, want := range map[clienttest.Options]string{
		{BlockSize: 520}:               "BlockSize",
		{Size: 1000}:                   "Size",
		{PIType: 4}:                    "PIType",
		{NoPI: true, PIType: pi.Type1}: "NoPI",
		{User: "alice"}:                "both a user and a secret",
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("%+v: the panic is %q, want %q in it", o, got, want)
				}
			}()
			clienttest.NewTarget(&o).Close()
		}()
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("%v is left", files)
	}
}

func TestCorruptStaysInsideTheDisk(t *testing.T) {
	target := clienttest.NewTarget(&clienttest.Options{Size: 1024})
	defer target.Close()
	for lba, inside := range map[uint64]bool{1: true, 2: false, 1 << 55: false} {
		if err := target.Corrupt(lba); (err == nil) != inside {
			t.Errorf("LBA %d: %v", lba, err)
		}
	}
}
