package vhostscsi_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

var (
	writeOne   = command{CDB: scsi.RW{Write: true, Blocks: 1}.CDB16(), Out: make([]byte, 512)}
	writesLost = sense(0x4, 0x0c00) // Linux does not repeat a command after HARDWARE ERROR
)

func TestErrorsKeepTheirKind(t *testing.T) {
	r, g := usual(t)
	medium := scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeReadError, HasInfo: true, Info: 1}
	for err, want := range map[error]error{
		block.ErrReservation: conflict,
		block.ErrNoSpace:     sense(0x7, 0x2707),
		block.ErrReadOnly:    writeProtected,
		block.ErrTransport:   vhostclient.ResponseError(6),
		scsi.Sense{}:         sense(0x4, 0x4400), // as it is, Linux would take it for success
		fmt.Errorf("%w: %w", block.ErrMedium, medium):              sense(0x3, 0x1100),
		fmt.Errorf("%w: %w", block.ErrWritesLost, block.ErrMedium): writesLost,
	} {
		held, pending := r.hold(), g.Prepare(writeOne).Start()
		if fail(<-held, err); !errors.Is(pending.Wait(), want) {
			t.Errorf("%v becomes %v, want %v", err, pending.Err(), want)
		}
	}
	for err, want := range map[error]error{
		&iscsi.LostError{Cause: unix.ECONNRESET}: vhostclient.ResponseError(6),
		iscsi.StatusError(0x18):                  conflict,
		iscsi.StatusError(0x02):                  sense(0x4, 0x4400),
		sense(0x2, 0x0403):                       sense(0x2, 0x0403),
	} {
		r.answer(func(*iscsi.Task) error { return err })
		expect(t, g, err.Error(), command{CDB: scsi.TestUnitReady()}, want)
	}
}

func TestARepeatedFlushDoesNotHideLostWrites(t *testing.T) {
	r, g := usual(t)
	held, pending := r.hold(), g.Prepare(flush).Start()
	if fail(<-held, block.ErrWritesLost); !errors.Is(pending.Wait(), writesLost) {
		t.Fatal(pending.Err())
	}
	for range 5 { // sd's max_retries
		expect(t, g, "a repeat", flush, writesLost)
	}
	expect(t, g, "a write", writeOne, nil)
	expect(t, g, "a flush of that", flush, nil)
}

func TestAGuestIsOneClientOnAllItsQueues(t *testing.T) {
	r := start(t, setup{})
	g := r.boot(vhostclient.Config{Queues: vhostclient.FirstRequestQueue + 2}, withPI)
	expect(t, g, "write", writeOne, nil)
	for queue := range 2 {
		held, pending := r.hold(), g.Prepare(command{CDB: flush.CDB, Queue: queue}).Start()
		req := <-held
		if req.Owner != r.joined.Load() {
			t.Errorf("the flush of queue %d has an owner that has not joined", queue)
		}
		r.release(req)
		must(t, pending.Wait())
	}
	g.Close()
	if how := <-r.left; how != (block.Departure{Wrote: true}) {
		t.Errorf("the guest leaves with %+v", how)
	}
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestAFailedFlushThatTheGuestMissesIsKeptForTheNext(t *testing.T) {
	r, g := usual(t)
	held := r.hold()
	g.Prepare(flush).Start()
	req := <-held
	r.server.Shutdown(ended())
	fail(req, block.ErrWritesLost)
	if how := <-r.left; !how.MissedFlush {
		t.Errorf("the guest leaves with %+v", how)
	}
}

func TestMemoryThatShrinksCostsOnlyItsConnection(t *testing.T) {
	r := start(t, setup{})
	for _, c := range []command{{CDB: scsi.RW{Blocks: 4096}.CDB16(), In: 2 << 20}, {CDB: scsi.RW{Write: true, Blocks: 4096}.CDB16(), Out: random(1, 2<<20)}} {
		g := r.boot(vhostclient.Config{Unsealed: true}, withPI)
		pending := g.Prepare(c)
		// The table of descriptors lies behind the data, and has to outlast it.
		ring := g.Rings[vhostclient.FirstRequestQueue]
		table := vhostclient.Span{Addr: g.Rings[0].Desc.Addr, Bytes: g.Rings[0].Desc.Bytes}
		readable, writable := []vhostclient.Span{pending.Header, pending.Data}, []vhostclient.Span{pending.Response}
		if c.In > 0 {
			readable, writable = readable[:1], append(writable, pending.Data)
		}
		n := copy(table.Bytes, ring.Chain(0, readable, writable).Bytes)
		vhostclient.Desc{Addr: table.Addr, Len: uint32(n), Flags: vhostclient.Indirect}.Put(ring.Desc, 0)
		must(t, unix.Ftruncate(g.MemoryFD, vhostclient.SecondRegion))
		if err := pending.Start().Wait(); !errors.Is(err, vhostclient.ErrHungUp) {
			t.Fatal(err)
		}
	}
	if log := r.log(); len(log) != 1 || !strings.Contains(log[0], "shrunk") || r.Stats().Writes != 0 {
		t.Errorf("after %d writes, the log has %q", r.Stats().Writes, log)
	}
	expect(t, r.boot(vhostclient.Config{}, withPI), "the next guest's write", writeOne, nil)
}

func TestARequestWithoutAResponseCostsItsConnection(t *testing.T) {
	r, g := usual(t)
	pending := g.Prepare(writeOne)
	pending.Table.Bytes[2*16+8]--
	if err := pending.Start().Wait(); !errors.Is(err, vhostclient.ErrHungUp) || r.Stats().Writes != 0 {
		t.Errorf("got %v, and %d writes", err, r.Stats().Writes)
	}
}
