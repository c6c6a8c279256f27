package lun_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// transfers is the part of lun.Stats that the transports feed.
type transfers struct{ registrations, remote, local, copied, direct uint64 }

// realDisk is a Disk on real transports and the embedded target.
type realDisk struct {
	*lun.Disk
	t    *testing.T
	done chan error
}

func openReal(t *testing.T, piType pi.Type, cfg func(*target.Target) lun.Config) *realDisk {
	unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: 1 << 20, PIType: &piType})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unit.Close() })
	const name, anywhere = "iqn.2026-01.test:target", "127.0.0.1:0"
	tgt, err := target.Start(target.Config{Name: name, LUNs: []*store.LUN{unit}, Provider: iwarp.Provider{}, Listen: anywhere, TCPListen: anywhere})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tgt.Close() })
	c := cfg(tgt)
	c.Session, c.RecoveryTimeout = iscsi.Config{InitiatorName: "iqn.2026-01.test:initiator", TargetName: name, Limits: iscsi.Limits{Depth: 4}}, time.Minute
	disk, err := lun.Open(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = disk.Close(context.Background()) })
	return &realDisk{disk, t, make(chan error, 1)}
}

func (d *realDisk) Complete(_ *block.Request, err error) { d.done <- err }
func (d *realDisk) BatchEnd()                            {}

func (d *realDisk) move(op block.Op, n int) {
	d.t.Helper()
	d.Submit(&block.Request{Op: op, Size: int64(n), Buf: make([]byte, n), Owner: d})
	d.Kick()
	if err := <-d.done; err != nil {
		d.t.Fatal(err)
	}
}

func (d *realDisk) transfers() transfers {
	s := d.Stats()
	return transfers{s.Registrations, s.RemoteInvalidations, s.LocalInvalidations, s.CopiedBytes, s.DirectBytes}
}

// keepsItsKeys is a provider that lets no peer invalidate them.
type keepsItsKeys struct{ verbs.Provider }

type keepingEnd struct{ verbs.Endpoint }

func (p keepsItsKeys) Resolve(ctx context.Context, addr string) (verbs.Endpoint, error) {
	e, err := p.Provider.Resolve(ctx, addr)
	return keepingEnd{e}, err
}

func (e keepingEnd) Caps() verbs.Caps {
	caps := e.Endpoint.Caps()
	caps.RemoteInvalidate = false
	return caps
}

func TestEachTransportMovesItsOwnCounters(t *testing.T) {
	const long, short = 32 << 10, 512
	for name, tc := range map[string]struct {
		provider verbs.Provider
		pi       pi.Type
		want     transfers
	}{
		"iwarp":                      {iwarp.Provider{}, pi.Type1, transfers{2, 2, 0, long + 2*short, 0}},
		"iwarp with immediate data":  {iwarp.Provider{}, pi.None, transfers{2, 2, 0, long + 2*short, 0}},
		"iwarp invalidating locally": {keepsItsKeys{iwarp.Provider{}}, pi.Type1, transfers{2, 0, 2, long + 2*short, 0}},
		"TCP":                        {nil, pi.None, transfers{0, 0, 0, 2 * short, long}},
		"TCP with PI":                {nil, pi.Type1, transfers{0, 0, 0, long + 2*short, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			d := openReal(t, tc.pi, func(tgt *target.Target) lun.Config {
				if tc.provider == nil {
					return lun.Config{Paths: []iscsi.Dialer{tcp.Dialer{Addr: tgt.TCPAddr().String()}}}
				}
				return lun.Config{Paths: []iscsi.Dialer{iser.Dialer{Provider: tc.provider, Addr: tgt.Addr().String()}}}
			})
			d.move(block.OpWrite, long)
			d.move(block.OpWrite, short)
			d.move(block.OpRead, short)
			d.move(block.OpFlush, 0)
			if got := d.transfers(); got != tc.want {
				t.Errorf("counted %+v, want %+v", got, tc.want)
			}
		})
	}
}

// tapped notes which connections carry reads of tappedLen bytes, and can cut one with such a read on it.
type tapped struct {
	iscsi.Dialer
	readers *sync.Map
	cut     *atomic.Bool
}

const tappedLen = 9 << 10

type tappedMover struct {
	iscsi.Datamover
	path tapped
}

func (p tapped) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	m, err := p.Dialer.Dial(ctx, want, up)
	return &tappedMover{m, p}, err
}

func (m *tappedMover) Command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	m.Datamover.Command(h, ahs, t)
	if t.DataLen() == tappedLen {
		if m.path.readers.Store(m, true); m.path.cut.Swap(false) {
			m.Close(errors.New("the test has cut the connection"))
		}
	}
}

func TestTransfersAreCountedOverQueuesPathsAndReconnects(t *testing.T) {
	var readers sync.Map
	var cut atomic.Bool
	d := openReal(t, pi.Type1, func(tgt *target.Target) lun.Config {
		path := tapped{iser.Dialer{Provider: iwarp.Provider{}, Addr: tgt.Addr().String()}, &readers, &cut}
		return lun.Config{Paths: []iscsi.Dialer{path, path}, Spread: true, Queues: 2}
	})
	readUntil := func(what string, done func() bool) {
		for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
			if d.move(block.OpRead, tappedLen); time.Now().After(deadline) {
				t.Fatalf("%s did not happen: %+v", what, d.Stats())
			}
		}
	}
	readUntil("a read on each queue of each path", func() bool {
		n := 0
		for range readers.Range {
			n++
		}
		return n == 4
	})
	readUntil("a reconnect", func() bool {
		s := d.Stats()
		cut.Store(s.Reconnects == 0 || s.Registrations == s.RemoteInvalidations) // a key ends with its connection
		return !cut.Load()
	})
	d.move(block.OpRead, tappedLen)
	s, got := d.Stats(), d.transfers()
	if got.remote < s.Reads || got.registrations > s.Reads+s.Retries || got != (transfers{got.registrations, got.remote, 0, got.remote * tappedLen, 0}) {
		t.Errorf("%d reads and %d retries counted %+v", s.Reads, s.Retries, got)
	}
}
