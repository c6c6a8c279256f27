//go:build cgo

package rdmacore

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/internal/base/spin"
	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	if !poll.Until(t.Context(), verbstest.Patience, done) {
		t.Fatal("no " + what)
	}
}

// thread attends a group as that of a ublk queue does, but sleeps in poll(2).
type thread struct {
	lent    atomic.Int32 // connections, ever
	working atomic.Bool
	leave   func()
}

func attend(t *testing.T, disk *lun.Disk) *thread {
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	must(t, err)
	th, g := new(thread), disk.Queues()[0].(reap.Queue).ReapGroup()
	wake := func() { _, _ = unix.Write(event, []byte{1, 7: 0}) }
	var leaving atomic.Bool
	var running sync.WaitGroup
	g.Attend(wake)
	running.Go(func() {
		var loans []*reap.Loan
		for !leaving.Load() {
			fds, offers := []unix.PollFd{{Fd: int32(event), Events: unix.POLLIN}}, g.Offers()
			th.lent.Add(int32(len(offers)))
			th.working.Store(true)
			loans = slices.DeleteFunc(append(loans, offers...), func(l *reap.Loan) bool {
				if l.Work(true, false) {
					l.Return()
					return true
				}
				fds = append(fds, unix.PollFd{Fd: int32(l.FD), Events: unix.POLLIN})
				return false
			})
			th.working.Store(false)
			_, _ = unix.Poll(fds, -1)
			_, _ = unix.Read(event, make([]byte, 8))
		}
		g.Leave()
		for _, l := range loans {
			l.Return()
		}
	})
	th.leave = func() {
		leaving.Store(true)
		wake()
		running.Wait()
	}
	t.Cleanup(func() {
		th.leave()
		_ = disk.Close(t.Context()) // since its connection may still call wake
		unix.Close(event)
	})
	return th
}

// witness notes whether its request was completed while a thread was at work.
type witness struct {
	*thread
	done chan bool
}

func (w *witness) Complete(_ *block.Request, err error) { w.done <- err == nil && w.working.Load() }
func (*witness) BatchEnd()                              {}

func (th *thread) completes(disk *lun.Disk) bool {
	w := &witness{th, make(chan bool, 1)}
	disk.Submit(&block.Request{Op: block.OpRead, Size: 512, Buf: make([]byte, 512), Owner: w})
	disk.Kick()
	return <-w.done
}

func TestAThreadTakesTheCompletionsWhileItAttends(t *testing.T) {
	for _, registration := range []Registration{Window, PerIO} {
		t.Run(registration.String(), func(t *testing.T) {
			useStandIn(t)
			provider := &spy{Provider: Provider{Registration: registration}}
			disk := mustOpenDisk(t, provider, startTarget(t, Provider{}, anywhere), lun.PIOff)
			th := attend(t, disk)
			await(t, "loan", func() bool { return th.lent.Load() == 1 })
			if !th.completes(disk) {
				t.Error("the thread did not complete a read")
			}
			provider.last.Load().Close(errors.New("a pulled cable"))
			await(t, "reconnect", func() bool { return disk.Stats().Reconnects > 0 && disk.State() == lun.Running })
			if !th.completes(disk) {
				t.Error("the thread did not complete a read on the new link")
			}

			// Threads come and go under load.
			var enough atomic.Bool
			ended := make(chan error)
			go func() { ended <- load(disk, func(int) bool { return !enough.Load() }) }()
			for range 5 {
				th.leave()
				must(t, newClient(disk).do(block.OpRead, 0, make([]byte, 512)))
				th = attend(t, disk)
				await(t, "loan", func() bool { return th.lent.Load() == 1 })
			}
			enough.Store(true)
			must(t, <-ended)
			must(t, disk.Close(t.Context()))
		})
	}
}

func TestAPollingProcessArmsNoQueue(t *testing.T) {
	for _, registration := range []Registration{Window, PerIO} {
		t.Run(registration.String(), func(t *testing.T) {
			useStandIn(t)
			spin.Set(spin.Always, func(int) int { return 1 })
			defer spin.Set(spin.Never, nil)
			provider := &spy{Provider: Provider{Registration: registration}}
			disk := mustOpenDisk(t, provider, startTarget(t, Provider{}, anywhere), lun.PIOff)
			c := provider.last.Load()
			must(t, newClient(disk).roundTrip(0, 16<<10, 1))
			c.mu.Lock()
			if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.cq.FD()), Events: unix.POLLIN}}, 0); c.asleep || n > 0 {
				t.Error("the connection waits for its channel")
			}
			c.mu.Unlock()
			spin.Set(spin.Never, nil) // as too many connections would
			must(t, newClient(disk).roundTrip(0, 16<<10, 2))
			await(t, "sleep", func() bool {
				c.mu.Lock()
				defer c.mu.Unlock()
				return c.asleep
			})
		})
	}
}
