package lun_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/testkit/blocktest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// eachTransport attaches a LUN of the embedded target, with commands of up to 64 KiB.
func eachTransport(t *testing.T, blockSize int, piType pi.Type, f func(*testing.T, *disk, *store.LUN)) {
	unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: 2 << 20, BlockSize: blockSize, PIType: &piType})
	must(t, err)
	defer func() { must(t, unit.Close()) }()
	cfg := config()
	tgt, err := target.Start(target.Config{
		Name: cfg.Session.TargetName, LUNs: []*store.LUN{unit}, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", TCPListen: "127.0.0.1:0",
	})
	must(t, err)
	defer func() { must(t, tgt.Close()) }()
	for name, path := range map[string]iscsi.Dialer{
		"iSER": iser.Dialer{Provider: iwarp.Provider{}, Addr: tgt.Addr().String()},
		"TCP":  tcp.Dialer{Addr: tgt.TCPAddr().String(), DataDigest: true},
	} {
		t.Run(fmt.Sprintf("%s, type %d, blocks of %d", name, piType, blockSize), func(t *testing.T) {
			cfg.Paths, cfg.Queues, cfg.Session.Limits.MaxTransfer = []iscsi.Dialer{path}, 2, 65<<10
			d, err := tryOpen(t, cfg)
			must(t, err)
			f(t, d, unit)
			must(t, d.Close(t.Context()))
		})
	}
}

func TestListsAndTuplesOfAnyShapeReachTheMediumAndComeBack(t *testing.T) {
	for _, blockSize := range []int{512, 4096} {
		for piType := range pi.Type3 + 1 {
			eachTransport(t, blockSize, piType, func(t *testing.T, d *disk, unit *store.LUN) {
				blocktest.Exercise(t, d, unit, uint64(blockSize)+uint64(piType), 20)
			})
		}
	}
}

func TestMemoryThatKeepsChangingFailsNoGuardDigestOrCRC(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		eachTransport(t, 512, piType, func(t *testing.T, d *disk, _ *store.LUN) {
			blocktest.Restless(t, d, 2)
			if s := d.Stats(); s.Retries+s.Reconnects+s.PIErrors != 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestScatteredRequestsMakeNoAllocation(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		eachTransport(t, 512, piType, func(t *testing.T, d *disk, _ *store.LUN) {
			for _, size := range []int{4 << 10, 68 << 10} {
				if n := blocktest.Allocations(t, d.Queues()[1], d.Geometry(), size); n != 0 {
					t.Errorf("a write and a read of %d bytes make %v allocations", size, n)
				}
			}
		})
	}
}

func TestOwnedQueueNeedsNoLockOfTheDiskOrOfAnotherQueue(t *testing.T) {
	eachTransport(t, 512, pi.Type1, func(t *testing.T, d *disk, _ *store.LUN) {
		for _, q := range d.Queues() {
			unlock := d.LockAllBut(q)
			stuck := time.AfterFunc(10*time.Second, unlock)
			err := errors.Join(block.Do(q, scattered(block.OpWrite, 0, rampTuples(0, 8))), block.Do(q, scattered(block.OpRead, 0, rampTuples(0, 8))))
			if !stuck.Stop() {
				t.Fatal("the queue waited for a lock that is not its own")
			}
			unlock()
			must(t, err)
		}
	})
}
