package client_test

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
)

// awaitClosing returns once a Close has begun.
func awaitClosing(disk *client.Disk) {
	for errorOf(disk.ReadAt(nil, 0)) == nil {
	}
}

func TestCloseFinishesTheCallsUnderWayAndRefusesNewOnes(t *testing.T) {
	target := start(t, clienttest.Options{})
	tap := startTap(t, target.TCPURL)
	disk := open(t, tap.URL, nil)
	tap.hold()
	written := background(func() error { return errorOf(disk.WriteAt([]byte("last words"), 5)) })
	tap.next(t) // only its read
	closed := background(disk.Close)
	awaitClosing(disk)
	refusesAll := func() {
		for name, call := range everyCall(t.Context(), disk) {
			wantError(t, name, call(), fs.ErrClosed)
			wantError(t, name, call(), block.ErrShutdown)
		}
	}
	refusesAll()
	tap.release()
	must(t, errors.Join(<-written, <-closed, disk.Close()))
	refusesAll()

	if sent := tap.seen(); !slices.Equal(sent, []command{{write: true}, {flush: true}}) {
		t.Errorf("sent %+v, want the write and then a flush", sent)
	}
	expect(t, open(t, target.URL, nil), 5, []byte("last words"))
}

func TestCloseContextGetsAwayFromASilentTarget(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	tap.hold()
	write := func() error { return errorOf(disk.WriteAt(make([]byte, 512), 0)) }
	first, second := background(write), background(write)
	tap.next(t)
	patient := background(disk.Close)
	awaitClosing(disk)
	wantError(t, "CloseContext", disk.CloseContext(briefly(t)), context.DeadlineExceeded)
	wantError(t, "the Close before it", <-patient, context.DeadlineExceeded)
	wantError(t, "a write", <-first, block.ErrShutdown)
	wantError(t, "the write behind it", <-second, block.ErrShutdown)
}

func TestLostWritesAreReportedOnce(t *testing.T) {
	target := start(t, clienttest.Options{})
	flush := func(disk *client.Disk) error { return disk.Flush(t.Context()) }
	for name, c := range map[string]struct {
		cancelledFirst bool // the flush that meets the loss has no caller left
		hear           func(*client.Disk) error
	}{
		"Flush":                       {false, flush},
		"Close":                       {false, (*client.Disk).Close},
		"Flush after a cancelled one": {true, flush},
		"Close after a cancelled one": {true, (*client.Disk).Close},
	} {
		t.Run(name, func(t *testing.T) {
			tap := startTap(t, target.TCPURL)
			disk := open(t, tap.URL, nil)
			must(t, errorOf(disk.WriteAt(random(1, 512), 0)))
			tap.loseWrites.Store(true)
			if c.cancelledFirst {
				tap.hold()
				cancelOnceSent(t, tap, disk.Flush)
				tap.release()
			}
			if err := c.hear(disk); !errors.Is(err, block.ErrWritesLost) {
				t.Errorf("the error is %v, want the loss", err)
			}
			if strings.HasPrefix(name, "Flush") {
				must(t, errors.Join(flush(disk), disk.Close()))
			}
		})
	}
}

func TestFlushDoesNotCountOnOneThatBeganEarlier(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	tap.hold()
	cancelOnceSent(t, tap, disk.Flush)
	wantError(t, "the second flush", disk.Flush(briefly(t)), context.DeadlineExceeded)
	if sent := tap.seen(); len(sent) > 0 {
		t.Errorf("%+v ran beside the first flush", sent)
	}
	tap.release()
	if c := tap.next(t); !c.flush {
		t.Errorf("sent %+v, want the second flush", c)
	}
}

func TestEveryFlushThatWaitsHearsOfALoss(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	must(t, errorOf(disk.WriteAt(random(1, 512), 0)))
	tap.loseWrites.Store(true)
	tap.hold()
	first := background(func() error { return disk.Flush(t.Context()) })
	tap.next(t)
	waiting := &watched{Context: t.Context(), asked: make(chan struct{})}
	second := background(func() error { return disk.Flush(waiting) })
	<-waiting.asked
	tap.release()
	wantError(t, "the flush that met it", <-first, block.ErrWritesLost)
	wantError(t, "the flush behind that", <-second, block.ErrWritesLost)
	must(t, disk.Flush(t.Context()))
}

// watched closes asked when a call begins to wait for it.
type watched struct {
	context.Context
	asked chan struct{}
}

func (c *watched) Done() <-chan struct{} {
	close(c.asked)
	return c.Context.Done()
}

func TestAnothersFlushTakesNoLossAway(t *testing.T) {
	target := start(t, clienttest.Options{})
	for name, hear := range map[string]func(*client.Disk) error{
		"Flush": func(disk *client.Disk) error { return disk.Flush(t.Context()) }, "Close": (*client.Disk).Close,
	} {
		tap := startTap(t, target.TCPURL)
		disk := open(t, tap.URL, nil)
		must(t, errorOf(disk.WriteAt(random(1, 512), 0)))
		tap.loseWrites.Store(true)
		wantError(t, "the other's", block.Do(disk.LUN(), block.Request{Op: block.OpFlush}), block.ErrWritesLost)
		wantError(t, name, hear(disk), block.ErrWritesLost)
	}
}
