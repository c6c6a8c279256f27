package client_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/client/clienttest"
)

// cancelOnceSent cancels a call whose command has reached a tap that holds the answer back.
func cancelOnceSent(t *testing.T, tap *tap, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithCancelCause(t.Context())
	result, cause := background(func() error { return call(ctx) }), errors.New("the user has left")
	tap.next(t)
	cancel(cause)
	if err := <-result; !errors.Is(err, context.Canceled) || !errors.Is(err, cause) {
		t.Fatalf("the cancelled call gave %v", err)
	}
}

func TestCallWhoseContextHasEndedSendsNothing(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	tap.seen()
	for name, call := range everyCall(ctx, disk) {
		wantError(t, name, call(), context.Canceled)
	}
	expect(t, disk, 0, make([]byte, 512))
	if sent := tap.seen(); len(sent) != 1 {
		t.Errorf("sent %+v, want only the last read", sent)
	}
}

func TestCancelledCallLeavesTheCallersMemoryAlone(t *testing.T) {
	const size = 256 << 10 // most of a write is sent only when the target asks for it
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)

	buf := random(1, size)
	tap.hold()
	cancelOnceSent(t, tap, func(ctx context.Context) error { return errorOf(disk.WriteAtContext(ctx, buf, 0)) })
	clear(buf)
	tap.release()
	expect(t, disk, 0, random(1, size))

	tap.hold()
	cancelOnceSent(t, tap, func(ctx context.Context) error { return errorOf(disk.ReadAtContext(ctx, buf, 0)) })
	tap.release()
	must(t, disk.Close())
	if !bytes.Equal(buf, make([]byte, size)) {
		t.Error("the read went on into the buffer")
	}
}

func TestNothingOvertakesACancelledChange(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	for _, change := range []string{"WriteAt", "WriteWithTuples", "Zero", "Discard"} {
		tap.hold()
		cancelOnceSent(t, tap, func(ctx context.Context) error { return everyCall(ctx, disk)[change]() })
		for _, later := range []string{"WriteAt", "ReadAt"} {
			wantError(t, later, everyCall(briefly(t), disk)[later](), context.DeadlineExceeded)
		}
		beside := background(func() error { return errorOf(disk.WriteAt(make([]byte, 512), 512)) })
		if c := tap.next(t); c.lba != 1 {
			t.Fatalf("%+v was sent while a cancelled %s was pending", c, change)
		}
		newer := background(func() error { return errorOf(disk.WriteAt([]byte("newer"), 3)) })
		tap.cut() // so that the cancelled one is sent again
		must(t, errors.Join(<-beside, <-newer))
		expect(t, disk, 3, []byte("newer"))
	}
}
