//go:build cgo

package rdmacore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	targetName = "iqn.2026-01.test:target"
	diskSize   = 4 << 20
)

func startTarget(t testing.TB, p Provider, addr string) *target.Target {
	t.Helper()
	unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: diskSize})
	must(t, err)
	t.Cleanup(func() { must(t, unit.Close()) })
	tgt, err := target.Start(target.Config{Name: targetName, LUNs: []*store.LUN{unit}, Provider: p, Listen: addr})
	must(t, err)
	t.Cleanup(func() { tgt.Close() })
	return tgt
}

var sessions atomic.Uint32

// openDisk logs in. The disk gives up soon after it has lost its link.
func openDisk(t testing.TB, p verbs.Provider, tgt *target.Target, mode lun.PIMode) (*lun.Disk, error) {
	ctx, cancel := context.WithTimeout(t.Context(), verbstest.Patience)
	defer cancel()
	disk, err := lun.Open(ctx, lun.Config{
		Paths: []iscsi.Dialer{iser.Dialer{Provider: p, Addr: tgt.Addr().String()}},
		Session: iscsi.Config{
			InitiatorName: "iqn.2026-01.test:initiator", TargetName: targetName, ISID: [6]byte{0x80, 5: byte(sessions.Add(1))},
		},
		PI: mode, RecoveryTimeout: 200 * time.Millisecond,
	})
	if err == nil {
		t.Cleanup(func() { _ = disk.Close(context.Background()) }) // some tests have cut its link
	}
	return disk, err
}

func mustOpenDisk(t testing.TB, p verbs.Provider, tgt *target.Target, mode lun.PIMode) *lun.Disk {
	t.Helper()
	disk, err := openDisk(t, p, tgt, mode)
	must(t, err)
	return disk
}

// spy is a Provider that shows the connection which it has opened last.
type spy struct {
	Provider
	last atomic.Pointer[conn]
}

type spiedEndpoint struct {
	verbs.Endpoint
	spy *spy
}

func (s *spy) Resolve(ctx context.Context, addr string) (verbs.Endpoint, error) {
	e, err := s.Provider.Resolve(ctx, addr)
	return spiedEndpoint{e, s}, err
}

func (e spiedEndpoint) Open(cfg verbs.Config, h verbs.Handler) (verbs.Conn, error) {
	c, err := e.Endpoint.Open(cfg, h)
	if err == nil {
		e.spy.last.Store(c.(*conn))
	}
	return c, err
}

// client issues one request at a time.
type client struct {
	disk *lun.Disk
	req  block.Request
	done chan error
}

func newClient(disk *lun.Disk) *client { return &client{disk: disk, done: make(chan error, 1)} }

func (c *client) Complete(_ *block.Request, err error) { c.done <- err }
func (c *client) BatchEnd()                            {}

func (c *client) do(op block.Op, off int64, buf []byte) error {
	c.req = block.Request{Op: op, Off: off, Size: int64(len(buf)), Buf: buf, Owner: c}
	c.disk.Submit(&c.req)
	c.disk.Kick()
	return <-c.done
}

var errWrongData = errors.New("a read returned wrong data")

// roundTrip writes n bytes that depend on seed, and reads them back.
func (c *client) roundTrip(off int64, n, seed int) error {
	buf, err := c.disk.Borrow(context.Background(), n)
	if err != nil {
		return err
	}
	defer c.disk.Return(buf)
	want := verbstest.Pattern(n + seed)[:n]
	copy(buf, want)
	if err := c.do(block.OpWrite, off, buf); err != nil {
		return err
	}
	clear(buf)
	if err = c.do(block.OpRead, off, buf); err == nil && !bytes.Equal(buf, want) {
		return fmt.Errorf("%w at %d", errWrongData, off)
	}
	return err
}

// load runs clients with mixed sizes side by side. Each goes on until it fails,
// or until more says no after a round trip.
func load(disk *lun.Disk, more func(trips int) bool) error {
	const clients = 8
	sizes := []int{512, 4096, 20 << 10, 160 << 10}
	errs := make([]error, clients)
	var running sync.WaitGroup
	for i := range clients {
		running.Go(func() {
			c := newClient(disk)
			for trips := 0; errs[i] == nil && (trips == 0 || more(trips)); trips++ {
				errs[i] = c.roundTrip(int64(i)*diskSize/clients, sizes[(i+trips)%len(sizes)], i+clients*(trips%64))
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

func briefly(trips int) bool { return trips < 2 }

// breakUnderLoad calls fault while I/O runs, and waits until all of it has failed.
func breakUnderLoad(t *testing.T, disk *lun.Disk, fault func()) {
	t.Helper()
	busy, ended := make(chan struct{}), make(chan error, 1)
	started := sync.OnceFunc(func() { close(busy) })
	go func() { ended <- load(disk, func(int) bool { started(); return true }) }()
	select {
	case <-busy:
	case err := <-ended:
		t.Fatalf("before the fault: %v", err)
	}
	fault()
	select {
	case err := <-ended:
		if errors.Is(err, errWrongData) {
			t.Error(err)
		}
	case <-time.After(verbstest.Patience):
		t.Fatal("I/O neither works nor fails")
	}
}

// steadyAllocations returns the allocations of a write and a read, on both ends together.
func steadyAllocations(t *testing.T, disk *lun.Disk) float64 {
	c, buf := newClient(disk), disk.TryBorrow(16<<10)
	defer disk.Return(buf)
	return testing.AllocsPerRun(50, func() {
		must(t, c.do(block.OpWrite, 0, buf))
		must(t, c.do(block.OpRead, 0, buf))
	})
}
