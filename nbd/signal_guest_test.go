//go:build guest

package nbd

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// onCPU has f run on a thread of its own, on that processor.
func onCPU(cpu int, f func() error) func() error {
	return func() error {
		runtime.LockOSThread() // and never unlocked, so the thread ends
		var set unix.CPUSet
		set.Set(cpu)
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			return err
		}
		return f()
	}
}

// pestered has the thread of f get a signal in each millisecond, once begin is closed.
func pestered(begin <-chan struct{}, f func() error) func() error {
	return func() error {
		var enough atomic.Bool
		thread := unix.Gettid()
		pestering := background(func() (err error) {
			for <-begin; err == nil && !enough.Load(); time.Sleep(time.Millisecond) {
				err = unix.Tgkill(os.Getpid(), thread, unix.SIGURG) // the runtime takes it
			}
			return err
		})
		err := f()
		enough.Store(true)
		return errors.Join(err, <-pestering)
	}
}

// A signal interrupts the driver only while it waits for room in its socket, and
// the write gets another tag only if it goes on from another processor. So each
// has a writer, and the signals begin when one waits for room and the other for that one.
func TestGuestSignalsToWritersCostNoSocket(t *testing.T) {
	const size, rounds = 8 << 20, 6
	for _, scheduler := range []string{"none", "mq-deadline"} {
		t.Run(scheduler, func(t *testing.T) {
			r, dev := attach(t, sized(2*size), options(t))
			r.disk.set(func() { r.disk.memory = 2 << 20 })
			if scheduler != "none" { // as a udev rule would
				must(t, os.WriteFile(dev.node.sysfs("queue/scheduler"), []byte(scheduler), 0))
				r.awaitRenewal()
			}
			f, data, refusals := openDirect(t, dev), noise(1, 2*size+rounds*4096), kernelLog(t, " reply")
			for round := range rounds {
				var load errgroup.Group
				want, blocked := data[round*4096:][:2*size], make(chan struct{})
				r.disk.hold()
				for cpu := range 2 {
					load.Go(onCPU(cpu, pestered(blocked, func() error {
						_, err := f.WriteAt(want[cpu*size:][:size], int64(cpu*size))
						return err
					})))
				}
				awaitInFlight(t, dev, 0, 2)
				close(blocked)
				time.Sleep(50 * time.Millisecond) // for some of them to arrive
				r.disk.release()
				must(t, within(t, background(load.Wait)))
				if !bytes.Equal(r.disk.bytes(0, 2*size), want) {
					t.Fatal("the disk does not hold what was written")
				}
			}
			if n := refusals(); n > 0 || len(r.renewals) > 0 {
				t.Errorf("the driver refused %d replies, and needed %d sockets", n, len(r.renewals))
			}
		})
	}
}
