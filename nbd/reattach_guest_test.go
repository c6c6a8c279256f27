//go:build guest

package nbd

import (
	"bytes"
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
)

func reattach(t *testing.T, g block.Geometry) (*rig, *Device) {
	t.Helper()
	r := newRig(t, g)
	dev, err := r.Reattach(options(t))
	must(t, err)
	t.Cleanup(func() { must(t, dev.Detach()) })
	return r, dev
}

func TestGuestReattachFinishesOldAndWaitingRequests(t *testing.T) {
	for name, size := range map[string]int64{"same size": 1 << 20, "grown": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			old, dev := attach(t, plain, options(t))
			f, data := openDirect(t, dev), noise(1, 8192)
			old.disk.hold()
			sent := writeAt(f, data[:4096], 0)
			old.disk.awaitStarted(1)
			wantErr(t, old.kill(), context.Canceled)
			within(t, dev.Done())
			waiting := writeAt(f, data[4096:], 4096)

			start := time.Now()
			r, adopted := reattach(t, sized(size))
			must(t, within(t, waiting))
			must(t, within(t, sent))
			t.Logf("the dead server's request came back after %v", time.Since(start))
			if adopted.Path() != dev.Path() || !bytes.Equal(r.disk.bytes(0, 8192), data) {
				t.Errorf("the writes to %s did not reach the new server on %s", dev.Path(), adopted.Path())
			}
			must(t, churn(f, size-512<<10, 512<<10, 20))
		})
	}
}

func TestGuestHandOverUnderLoadFailsNoRequest(t *testing.T) {
	first, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	load := background(func() error { return churn(f, 0, 1<<20, 300) })
	first.disk.await("some load", func() bool { return len(first.disk.seen) > 50 })
	first.shutdown()
	adopted, err := serve(t, first.disk).Reattach(options(t))
	must(t, err)
	must(t, within(t, load))
	must(t, adopted.Detach())
}

func TestGuestReattachIsRefusedWhileTheServerLives(t *testing.T) {
	_, dev := attach(t, plain, options(t))
	_, err := newRig(t, plain).Reattach(options(t))
	wantErr(t, err, ErrBusy)
	must(t, churn(openDirect(t, dev), 0, 1<<20, 20))
}

func TestGuestReattachRefusesAnotherDisk(t *testing.T) {
	old, dev := attach(t, plain, options(t))
	old.shutdown()
	for _, path := range []string{"", dev.Path()} {
		_, err := newRig(t, plain).Reattach(DeviceOptions{Path: path, BackendID: "another"})
		wantErr(t, err, ErrNoDevice)
	}
	for _, g := range []block.Geometry{sized(512 << 10), {Size: 1 << 20, BlockSize: 4096}} {
		if _, err := newRig(t, g).Reattach(options(t)); err == nil || !strings.Contains(err.Error(), "in blocks of") {
			t.Errorf("Reattach() with %+v = %v", g, err)
		}
	}
}

func TestGuestDeadConnTimeoutFailsIOUntilReattach(t *testing.T) {
	opts := options(t)
	opts.DeadConnTimeout = time.Millisecond
	old, dev := attach(t, plain, opts)
	f := openDirect(t, dev)
	old.shutdown()
	wantErr(t, within(t, writeAt(f, make([]byte, 4096), 0)), syscall.EIO)
	reattach(t, plain)
	must(t, churn(f, 0, 1<<20, 20))
}

func TestGuestClaimAndDisconnectNeedNoServer(t *testing.T) {
	old, dev := attach(t, plain, options(t))
	old.shutdown()
	must(t, within(t, background(func() error {
		claim, err := Claim(dev.Path())
		if err != nil {
			return err
		}
		defer claim.Close()
		return Disconnect(dev.Path())
	})))
	_, err := FindDevice(t.Name())
	wantErr(t, err, ErrNoDevice)
}
