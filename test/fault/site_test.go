// Package fault_test runs the stack in one process, over a faulty network and a
// faulty disk, against a model of what each block may hold.
package fault_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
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
	piType pi.Type // without PI, small writes travel inside their command
	paths  int
	queues int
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
	unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: diskSize, PIType: &s.piType})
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

// abandon closes the Disk without waiting for the target.
func (d disk) abandon() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = d.Close(ctx)
}

type result chan error

func (r result) Complete(_ *block.Request, err error) { r <- err }
func (result) BatchEnd()                              {}

// do runs one request through a buffer of the arena, which holds stale data as it would under NBD.
func (d disk) do(op block.Op, lba int, data []byte) error {
	done := make(result, 1)
	r := block.Request{Op: op, Off: int64(lba) * blockSize, Size: int64(len(data)), Owner: done}
	if op == block.OpRead || op == block.OpWrite {
		var err error
		if r.Buf, err = d.Borrow(context.Background(), len(data)); err != nil {
			return err
		}
		defer d.Return(r.Buf)
	}
	if op == block.OpWrite {
		copy(r.Buf, data)
	}
	d.Submit(&r)
	d.Kick()
	err := <-done
	if op == block.OpRead {
		copy(data, r.Buf)
	}
	return err
}
