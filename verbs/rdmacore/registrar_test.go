//go:build cgo

package rdmacore

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
)

var perIO = Provider{Registration: PerIO}

func next[T any](t *testing.T, events <-chan T, what string) (event T) {
	t.Helper()
	select {
	case event = <-events:
	case <-time.After(verbstest.Patience):
		t.Fatalf("%s did not happen", what)
	}
	return event
}

func TestCommandsRegisterAndDeregisterSideBySide(t *testing.T) {
	const commands, size = 8, 16 << 10
	s := useStandIn(t)
	disk := mustOpenDisk(t, perIO, startTarget(t, Provider{Registration: Standing}, anywhere), lun.PIOff)
	data, buf, c := verbstest.Pattern(commands*size), disk.TryBorrow(commands*size), newClient(disk)
	defer disk.Return(buf)
	c.done = make(chan error, commands)
	copy(buf, data)
	for _, op := range []block.Op{block.OpWrite, block.OpRead} {
		registrations := s.hold("ibv_reg_mr")
		for off := 0; off < len(buf); off += size {
			disk.Submit(&block.Request{Op: op, Off: int64(off), Size: size, Buf: buf[off:][:size], Owner: c})
		}
		disk.Kick()
		registrations.await(commands)
		deregistrations := s.hold("ibv_dereg_mr")
		registrations.open()
		deregistrations.await(commands)
		for range commands {
			if len(c.done) > 0 {
				t.Fatal("a command completed while its key was alive")
			}
			_, err := deregistrations.file.Write([]byte{0}) // lets any one of them through
			must(t, err)
			must(t, next(t, c.done, "a completion beside held deregistrations"))
		}
		deregistrations.open()
		if !bytes.Equal(buf, data) {
			t.Fatal("the data is wrong")
		}
		clear(buf)
	}
}

// lateSend registers n bytes late, and sends their key behind a byte that names the message.
func lateSend(t *testing.T, p pair, index, n int) verbs.Region {
	m := verbstest.Sink(p.arena[index*pageSize:][:n])
	m.Late = true
	r, w := p.initiator.Map(index, m)
	if w.Key != 0 {
		t.Fatalf("Map made the key %#x", w.Key)
	}
	send := verbstest.Send([]byte{byte(index), 0, 0, 0, 0})
	send.Region, send.KeyAt = r, 1
	p.initiator.Do(verbs.WR{Op: verbs.OpRegister, Region: r}, send)
	return r
}

func TestSendsKeepTheirOrderBehindASlowRegistration(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, perIO, anywhere)
	slow := s.hold("ibv_reg_mr")
	lateSend(t, p, 0, 100)
	slow.await(1)
	fast := s.hold("ibv_reg_mr")
	lateSend(t, p, 1, 200)
	p.initiator.Do(verbstest.Send([]byte{2}))
	fast.await(1)
	fast.open()
	slow.open()
	for want := range byte(3) {
		if got := p.target.NextMessage().Data; got[0] != want || want < 2 && bytes.Equal(got[1:], make([]byte, keyLen)) {
			t.Fatalf("message %d is % x", want, got)
		}
	}
}

func TestCompletionIsDeliveredWhileARegistrationIsBlocked(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, perIO, anywhere)
	first := lateSend(t, p, 0, 100)
	p.target.NextMessage()
	blocked := s.hold("ibv_reg_mr")
	lateSend(t, p, 1, 200)
	blocked.await(1)
	p.target.Do(verbstest.Send(nil))
	p.initiator.NextMessage()
	p.initiator.Invalidate(first)
}

func TestClosedWaitsForARegistrationInProgress(t *testing.T) {
	s := useStandIn(t) // which finds a key that is left
	p := newPair(t, perIO, anywhere)
	blocked := s.hold("ibv_reg_mr")
	lateSend(t, p, 0, 100)
	blocked.await(1)
	p.initiator.Close(errClosed)
	wantError(t, p.target.Cause(), nil)
	blocked.open()
	wantError(t, p.initiator.Cause(), errClosed)
}

func TestManyConnectionsShareTheThreads(t *testing.T) {
	s := useStandIn(t)
	var ends []*verbstest.End
	for range 16 {
		side := smallSide()
		side.Config.Regions, side.Config.RegionLen = maxRegistrars, 100
		initiator, _ := verbstest.Connect(t, perIO, anywhere, side, smallSide())
		ends = append(ends, initiator)
	}
	threads := func() int {
		tasks, err := os.ReadDir("/proc/self/task")
		must(t, err)
		return len(tasks)
	}
	s.hold("ibv_reg_mr")
	before := threads()
	for _, e := range ends {
		for i := range maxRegistrars {
			m := verbstest.Sink(make([]byte, 100))
			m.Late = true
			r, _ := e.Map(i, m)
			e.Do(verbs.WR{Op: verbs.OpRegister, Region: r})
		}
	}
	if started := threads() - before; started > 128 {
		t.Errorf("%d threads were started", started)
	}
}

func TestSoftIWARPRegistersAtOnce(t *testing.T) {
	useStandIn(t)
	m := verbstest.Sink(make([]byte, 100))
	m.Late = true
	if _, w := newPair(t, perIO, on("siw")).initiator.Map(0, m); w.Key == 0 {
		t.Error("the key is left to another thread")
	}
}

func TestFailedLateRegistrationSendsNothing(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, perIO, anywhere)
	s.inject("ibv_reg_mr")
	lateSend(t, p, 0, 100)
	wantError(t, p.initiator.Cause(), nil, "register a buffer of 100 bytes", "ibv_reg_mr")
	wantError(t, p.target.Cause(), nil)
	p.target.WantNothing()
}

// On iWARP the target registers the sink of each Read in this way.
func TestSinksOfReadsDieSideBySide(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, perIO, anywhere)
	data := verbstest.Pattern(300)
	_, w := p.initiator.Register(0, verbstest.Source(data))
	held := s.hold("ibv_dereg_mr")
	bufs := [][]byte{make([]byte, 100), make([]byte, 200)}
	for i, buf := range bufs {
		m := verbstest.Sink(buf)
		m.Late = true
		r, _ := p.target.Map(i, m)
		p.target.Do(verbs.WR{Op: verbs.OpRegister, Region: r}, verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base},
			verbs.WR{Op: verbs.OpInvalidate, Region: r, Fence: true})
	}
	p.target.Do(verbs.WR{Op: verbs.OpSend, Signal: true, ID: 2})
	held.await(2)
	held.open()
	p.target.WantCompleted(2)
	for i, buf := range bufs {
		if p.target.Regions()[i].Finish(); !bytes.Equal(buf, data[:len(buf)]) {
			t.Errorf("the Read of %d bytes brought wrong data", len(buf))
		}
	}
}

// BenchmarkSlowFirmware reads 4 KiB from an adapter that sleeps for each registration and deregistration.
func BenchmarkSlowFirmware(b *testing.B) {
	for _, depth := range []int{1, 32} {
		b.Run(fmt.Sprint("depth-", depth), func(b *testing.B) {
			useStandIn(b)
			b.Setenv("STANDIN_FIRMWARE_US", "500")
			disk := mustOpenDisk(b, perIO, startTarget(b, Provider{Registration: Standing}, on("qedr")), lun.PIOff)
			var reads atomic.Int64
			var running sync.WaitGroup
			b.ResetTimer()
			for range depth {
				running.Go(func() {
					c, buf := newClient(disk), disk.TryBorrow(4096)
					defer disk.Return(buf)
					for reads.Add(1) <= int64(b.N) {
						if err := c.do(block.OpRead, 0, buf); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			running.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "reads/s")
		})
	}
}
