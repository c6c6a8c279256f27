//go:build guest

package nbd

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

// From linux/nbd.h.
const (
	ioctlClearSock  = 0xab04
	ioctlDisconnect = 0xab08
)

// confuse sends a reply to no request, on which the driver ends the socket.
func confuse(t *testing.T, dev *Device) {
	t.Helper()
	_, err := dev.conn.Load().nc.Write(reply(0, 0xffff))
	must(t, err)
}

func (r *rig) awaitRenewal() {
	r.t.Helper()
	r.t.Logf("a new socket: %v", within(r.t, r.renewals))
}

// kernelLog returns a count of the lines with some text that the kernel has logged since.
func kernelLog(t *testing.T, text string) (count func() int) {
	fd, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	_, err = unix.Seek(fd, 0, io.SeekEnd)
	must(t, err)
	lines, line := 0, make([]byte, 8192)
	return func() int {
		for {
			n, err := unix.Read(fd, line)
			if errors.Is(err, unix.EAGAIN) {
				return lines
			}
			if must(t, err); bytes.Contains(line[:n], []byte(text)) {
				lines++
			}
		}
	}
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// plugged leaves the device with a write that the disk holds, and with its driver waiting in a plug.
func plugged(t *testing.T, r *rig, dev *Device, f *os.File) (old, waiting <-chan error) {
	t.Helper()
	sockets := kernelLog(t, "reconnected socket")
	r.disk.hold()
	old = writeAt(f, noise(1, 4096), 0)
	r.disk.awaitStarted(1)
	confuse(t, dev)
	eventually(t, "a plug", func() bool { return sockets() > 0 })
	return old, writeAt(f, noise(2, 4096), 4096)
}

func TestGuestDeviceOutlivesItsSocketsUnderLoad(t *testing.T) {
	const workers, region = 4, 256 << 10
	r, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	var load errgroup.Group
	var enough atomic.Bool
	for i := range int64(workers) {
		load.Go(func() (err error) {
			for err == nil && !enough.Load() {
				if _, err = f.WriteAt(make([]byte, region), i*region); err == nil {
					err = churn(f, i*region, region, 20)
				}
			}
			return err
		})
	}
	for range 4 {
		seen := len(r.disk.requests())
		r.disk.await("some load", func() bool { return len(r.disk.seen) > seen+50 })
		dev.conn.Load().sock.Cut()
		r.awaitRenewal()
	}
	enough.Store(true)
	must(t, within(t, background(load.Wait)))
}

func TestGuestNewSocketWaitsForTheOldWrites(t *testing.T) {
	opts := options(t)
	opts.DeadConnTimeout = 2 * time.Second
	r, dev := attach(t, plain, opts)
	r.plugLife = time.Second // so that one plug follows another
	f := openDirect(t, dev)
	seen := len(r.disk.requests())
	old, waiting := plugged(t, r, dev, f)
	time.Sleep(opts.DeadConnTimeout + requestTimer) // the absence of an event is the point
	if got := r.disk.requests()[seen:]; len(got) != 1 {
		t.Errorf("while it had the old write, the disk got %+v", got)
	}
	r.disk.release()
	must(t, within(t, old))
	must(t, within(t, waiting))
	if !bytes.Equal(r.disk.bytes(0, 8192), append(noise(1, 4096), noise(2, 4096)...)) {
		t.Error("the writes did not reach the disk")
	}
}

func TestGuestFailureOutlivesTheSocketThatWasToCarryIt(t *testing.T) {
	for name, do := range map[string]func(*os.File) <-chan error{
		"flush": func(f *os.File) <-chan error { return background(f.Sync) },
		"write": func(f *os.File) <-chan error { return writeAt(f, noise(1, 4096), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			r, dev := attach(t, plain, options(t))
			f := openDirect(t, dev)
			r.disk.set(func() { r.disk.held, r.disk.failure = true, errors.New("writes were lost") })
			result := do(f)
			r.disk.awaitStarted(1)
			confuse(t, dev)
			within(t, dev.conn.Load().ctx.Done())
			r.disk.release()
			r.disk.await("the failure", func() bool { return len(r.disk.started) == 0 })
			r.disk.set(func() { r.disk.failure = nil })
			wantErr(t, within(t, result), syscall.EIO)
			must(t, within(t, do(f)))
		})
	}
}

func TestGuestShutdownLeavesAnUnreportedFlushErrorToTheSuccessor(t *testing.T) {
	r, dev := attach(t, plain, options(t))
	r.disk.set(func() { r.disk.held, r.disk.failure = true, errors.New("writes were lost") })
	result := background(openDirect(t, dev).Sync)
	r.disk.awaitStarted(1)
	confuse(t, dev)
	within(t, dev.conn.Load().ctx.Done())
	if _ = r.kill(); dev.OwesFlushError() {
		t.Error("an error is owed before the flush has failed")
	}
	r.disk.release()
	if r.shutdown(); !dev.OwesFlushError() {
		t.Error("the error is forgotten")
	}
	must(t, dev.Detach())
	wantErr(t, within(t, result), syscall.EIO)
}

// The reply goes out whole, but behind one at which the driver stops reading.
func TestGuestFlushFailsAgainIfTheDriverLeftItsErrorUnread(t *testing.T) {
	r, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	r.disk.hold()
	result := background(f.Sync)
	r.disk.awaitStarted(1)
	var flush *block.Request
	r.disk.set(func() { flush, r.disk.started, r.disk.held = r.disk.started[0], nil, false })
	out := flush.Owner.(*replier)
	out.Complete(flush, errors.New("writes were lost"))
	out.slots[flush.Tag].head[0] ^= 1
	out.BatchEnd()
	wantErr(t, within(t, result), syscall.EIO)
	r.awaitRenewal()
	must(t, f.Sync())
}

type countingDisk struct {
	block.Disk
	joins, leaves atomic.Int32
}

func (d *countingDisk) Join(block.Owner)                   { d.joins.Add(1) }
func (d *countingDisk) Leave(block.Owner, block.Departure) { d.leaves.Add(1) }

func TestGuestKernelStaysOneClientAcrossSockets(t *testing.T) {
	disk := &countingDisk{Disk: newTestDisk(t, plain)}
	r := serve(t, disk)
	dev, err := r.Attach(options(t))
	must(t, err)
	confuse(t, dev)
	r.awaitRenewal()
	must(t, churn(openDirect(t, dev), 0, 1<<20, 5))
	must(t, dev.Detach())
	if r.shutdown(); disk.joins.Load() != 1 || disk.leaves.Load() != 1 {
		t.Errorf("%d joins and %d leaves", disk.joins.Load(), disk.leaves.Load())
	}
}

func TestGuestStalledDiskDoesNotFloodTheKernelsLog(t *testing.T) {
	const depth = 64
	r, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	stuck, sockets := kernelLog(t, "Possible stuck request"), kernelLog(t, "reconnected socket")
	r.disk.hold()
	var load errgroup.Group
	for i := range depth {
		load.Go(func() error { return <-writeAt(f, noise(uint64(i), 4096), int64(i)*8192) })
	}
	eventually(t, "a plug", func() bool { return sockets() > 0 })
	time.Sleep(3 * requestTimer) // each request is logged once more, as it is taken back
	before := stuck()
	time.Sleep(4 * requestTimer)
	t.Logf("%d lines until then", before)
	if n := stuck() - before; n > depth {
		t.Errorf("the kernel logged %d more lines", n)
	}
	r.disk.release()
	must(t, within(t, background(load.Wait)))
	wantErr(t, within(t, r.renewals), errDiskStalled)
	for i := range depth {
		if !bytes.Equal(r.disk.bytes(i*8192, 4096), noise(uint64(i), 4096)) {
			t.Fatalf("write %d did not reach the disk", i)
		}
	}
}

func TestGuestSocketStaysIfIOWouldNotWaitForTheNext(t *testing.T) {
	opts := options(t)
	opts.DeadConnTimeout = 0
	r, dev := attach(t, plain, opts)
	f := openDirect(t, dev)
	r.disk.hold()
	var load errgroup.Group
	for i := range stallLines {
		load.Go(func() error { return <-writeAt(f, noise(1, 4096), int64(i)*8192) })
	}
	time.Sleep((stallTicks + 3) * requestTimer) // the absence of an event is the point
	r.disk.release()
	if must(t, within(t, background(load.Wait))); len(r.renewals) > 0 {
		t.Error("the device got a new socket")
	}
}

func TestGuestRealDisconnectEndsTheDevice(t *testing.T) {
	ioctls := func(requests ...uint) func(*Device, *os.File) error {
		return func(_ *Device, f *os.File) (err error) {
			for _, request := range requests {
				err = errors.Join(err, unix.IoctlSetInt(int(f.Fd()), request, 0))
			}
			return err
		}
	}
	for name, disconnect := range map[string]func(*Device, *os.File) error{
		"netlink":        func(dev *Device, _ *os.File) error { return Disconnect(dev.Path()) },
		"Detach":         func(dev *Device, _ *os.File) error { return dev.Detach() },
		"NBD_DISCONNECT": ioctls(ioctlDisconnect),
		"NBD_CLEAR_SOCK": ioctls(ioctlClearSock),
	} {
		for _, state := range []string{"idle", "plugged", "without a socket"} {
			if state == "without a socket" && name == "NBD_DISCONNECT" { // it leaves no trace there
				continue
			}
			t.Run(name+" "+state, func(t *testing.T) {
				r, dev := attach(t, plain, options(t))
				f := openDirect(t, dev)
				openDirect(t, dev) // as a mount would, so that the size stays
				var pending []<-chan error
				switch state {
				case "plugged":
					old, waiting := plugged(t, r, dev, f)
					pending = append(pending, old, waiting)
				case "without a socket":
					confuse(t, dev)
				}
				must(t, within(t, background(func() error { return disconnect(dev, f) })))
				within(t, dev.Done())
				r.disk.release()
				must(t, Disconnect(dev.Path())) // the ioctls leave that to whoever sent them
				for _, write := range pending {
					wantErr(t, within(t, write), syscall.EIO)
				}
			})
		}
	}
}

func TestGuestLostSocketTakesNoDeviceFromItsNextUser(t *testing.T) {
	opts := options(t)
	r := newRig(t, plain)
	resume := make(chan struct{})
	r.OnRenew = func(error) { <-resume } // keeps the device from looking
	old, err := r.Attach(opts)
	must(t, err)
	first := old.conn.Load()
	confuse(t, old)
	eventually(t, "a new socket", func() bool { return old.conn.Load() != first })
	old.conn.Load().sock.Cut()
	must(t, Disconnect(old.Path()))

	opts.Path, opts.BackendID = old.Path(), "next"
	next, dev := attach(t, plain, opts)
	next.shutdown() // so the driver would take a socket
	close(resume)
	within(t, old.Done())
	must(t, old.Detach())
	expectSysfs(t, dev, map[string]string{"backend": "next", "queue/io_timeout": "1000"})
}

func TestGuestResizeWaitsForTheNewSocket(t *testing.T) {
	r, dev := attach(t, plain, options(t))
	old, waiting := plugged(t, r, dev, openDirect(t, dev))
	r.disk.grow(2 << 20)
	resized := background(func() error { return dev.Resize(2 << 20) })
	time.Sleep(plugCheck) // for it to go wrong
	r.disk.release()
	must(t, errors.Join(within(t, resized), within(t, old), within(t, waiting)))
}

func scheduler(t *testing.T, n node) string {
	t.Helper()
	text, err := n.read("queue/scheduler")
	must(t, err)
	return strings.Trim(text[strings.Index(text, "["):strings.Index(text, "]")], "[")
}

func TestGuestQueueIsPutBackForTheNextUser(t *testing.T) {
	run(t, "modprobe", "kyber-iosched")
	opts := options(t)
	opts.Path = "/dev/nbd9"
	n := node(9)
	for _, tc := range []struct {
		before, after string
		end           func(*rig, *Device) error
	}{
		{"kyber", "kyber", func(_ *rig, dev *Device) error { return dev.Detach() }},
		{"kyber", "mq-deadline", func(r *rig, dev *Device) error { r.shutdown(); return Disconnect(dev.Path()) }},
	} {
		must(t, os.WriteFile(n.sysfs("queue/scheduler"), []byte(tc.before), 0))
		r := newRig(t, plain)
		dev, err := r.Attach(opts)
		must(t, err)
		during := scheduler(t, n)
		must(t, tc.end(r, dev))
		if after := scheduler(t, n); during != "none" || after != tc.after {
			t.Errorf("the scheduler went from %s to %s and %s", tc.before, during, after)
		}
		expectSysfs(t, dev, map[string]string{"queue/io_timeout": "30000"})
	}
}

func TestGuestUnderASchedulerNoSendHasToWait(t *testing.T) {
	const writes = 24
	r, dev := attach(t, sized(writes<<20), options(t))
	f := openDirect(t, dev)
	must(t, os.WriteFile(dev.node.sysfs("queue/scheduler"), []byte("mq-deadline"), 0))
	wantErr(t, within(t, r.renewals), errScheduler)
	check := func() {
		r.disk.set(func() { r.disk.held, r.disk.memory = true, 1<<20 })
		done := writeAt(f, make([]byte, writes<<20), 0)
		eventually(t, "every write to be sent", func() bool { return dev.node.inFlight() >= (writes<<20)/(1280<<10) })
		r.disk.set(func() { r.disk.held, r.disk.memory = false, block.MaxPayload })
		must(t, within(t, done))
	}
	check()
	r.shutdown()
	r, dev = reattach(t, sized(writes<<20))
	if !dev.conn.Load().largeBuffer {
		t.Error("a takeover begins with a socket that can fill")
	}
	check()
}

func TestGuestDetachNeedsNoBackendIdentifier(t *testing.T) {
	opts := options(t)
	opts.Path = "/dev/nbd10"
	must(t, syscall.Mount("tmpfs", "/sys/block", "tmpfs", 0, ""))
	defer func() { must(t, syscall.Unmount("/sys/block", 0)) }()
	must(t, os.Mkdir("/sys/block/nbd10", 0o755))
	for _, name := range []string{"pid", "size", "queue", "inflight"} { // as before Linux 5.14
		must(t, os.Symlink(filepath.Join("/sys/class/block/nbd10", name), filepath.Join("/sys/block/nbd10", name)))
	}
	r, dev := attach(t, plain, opts)
	confuse(t, dev)
	r.awaitRenewal()
	must(t, dev.Detach())
	eventually(t, "the device to go", func() bool {
		_, err := dev.node.read("pid")
		return errors.Is(err, os.ErrNotExist)
	})
}
