// Package fault_test runs the stack in one process, over a faulty network and a
// faulty disk, against a model of what each block may hold.
package fault_test

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/testkit/blocktest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/relay"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	targetName = "iqn.2026-01.test:target"
	blockSize  = 512
	diskSize   = 16 << 20
)

// setup is a way to attach the LUN.
type setup struct {
	name   string
	tcp    bool
	piType pi.Type
	paths  int
	queues int
	spread bool
	// blockSize is that of the constant, unless it is set.
	blockSize int
}

// site is a target with a relay in front of it for each path.
type site struct {
	setup
	portal string
	relays []*relay.Relay
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSite(t *testing.T, s setup) *site {
	unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: diskSize, BlockSize: s.blockSize, PIType: &s.piType})
	check(t, err)
	t.Cleanup(func() { check(t, unit.Close()) })
	tgt, err := target.Start(target.Config{
		Name: targetName, LUNs: []*store.LUN{unit}, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", TCPListen: "127.0.0.1:0",
	})
	check(t, err)
	t.Cleanup(func() { check(t, tgt.Close()) })
	site := &site{setup: s, portal: tgt.Addr().String()}
	if s.tcp {
		site.portal = tgt.TCPAddr().String()
	}
	for range s.paths {
		site.relays = append(site.relays, relay.Start(t, site.portal))
	}
	return site
}

func (s setup) dialer(addr string) iscsi.Dialer {
	if s.tcp {
		return tcp.Dialer{Addr: addr, HeaderDigest: true, DataDigest: true}
	}
	return iser.Dialer{Provider: iwarp.Provider{}, Addr: addr}
}

// config attaches the LUN through the relays.
func (s *site) config() lun.Config {
	cfg := lun.Config{
		Session:         iscsi.Config{InitiatorName: "iqn.2026-01.test:initiator", TargetName: targetName, ISID: [6]byte{0x80, 1}},
		Queues:          s.queues,
		Spread:          s.spread,
		RecoveryTimeout: 2 * time.Minute,
	}
	for _, r := range s.relays {
		cfg.Paths = append(cfg.Paths, s.dialer(r.Addr()))
	}
	return cfg
}

// stranger attaches the LUN past the relays, with an ISID that fences nothing.
func (s *site) stranger(t *testing.T) disk {
	cfg := s.config()
	cfg.Paths, cfg.Session.ISID[1] = []iscsi.Dialer{s.dialer(s.portal)}, 2
	return open(t, cfg)
}

type disk struct{ *lun.Disk }

func open(t *testing.T, cfg lun.Config) disk {
	t.Helper()
	d, err := lun.Open(t.Context(), cfg)
	check(t, err)
	t.Cleanup(func() { disk{d}.abandon() })
	return disk{d}
}

func (d disk) activePaths() (n int) {
	for _, p := range d.Paths() {
		if p.State == lun.PathActive {
			n++
		}
	}
	return n
}

// abandon closes the Disk without waiting for the target.
func (d disk) abandon() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = d.Close(ctx)
}

// do runs one request. By its LBA, that has a buffer of the arena as under NBD, or
// pieces of one, or on a protected disk pieces and tuples. The memory holds stale data.
func (d disk) do(op block.Op, lba int, data []byte) error {
	blockSize := d.Geometry().BlockSize
	r := block.Request{Op: op, Off: int64(lba * blockSize), Size: int64(len(data))}
	if op != block.OpRead && op != block.OpWrite {
		return block.Do(d, r)
	}
	memory, err := d.Borrow(context.Background(), blocktest.Room(len(data)))
	if err != nil {
		return err
	}
	defer d.Return(memory)
	random, list := rand.New(rand.NewPCG(uint64(lba), uint64(len(data)))), block.List{Segments: [][]byte{memory}}
	if lba%3 == 0 {
		r.Buf = memory[:len(data)]
	} else {
		list = blocktest.Scatter(random, memory, len(data))
		r.Data = list
	}
	params, tuples := d.Params(uint64(lba)), make([]byte, len(data)/blockSize*pi.TupleLen)
	withTuples := lba%3 == 2 && params.Type != pi.None
	if withTuples {
		r.PI.Tuples = blocktest.Scatter(random, make([]byte, blocktest.Room(len(tuples))), len(tuples))
	}
	if op == block.OpWrite {
		if blocktest.Fill(list, data); withTuples {
			params.AppTag = 0x1234
			pi.Generate(params, data, tuples)
			blocktest.Fill(r.PI.Tuples, tuples)
		}
		return block.Do(d, r)
	}
	err = block.Do(d, r)
	copy(data, blocktest.Gather(list, len(data)))
	if err == nil && withTuples && !pi.Verify(params, data, blocktest.Gather(r.PI.Tuples, len(tuples))).OK() {
		data[0] ^= 1 // the model lets a read fail, but takes no wrong byte
	}
	return err
}
