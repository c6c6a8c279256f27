//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

const (
	hopBlock = 4096
	// hopCommand is the most blocks in a command. A write of so many is too long to go inline.
	hopCommand = 8
)

// A protectedPath is a ublk device whose tuples the kernel makes and checks, with a proxy on its wire.
type protectedPath struct {
	*harness.Filled
	t    *testing.T
	wire *proxy.Proxy
}

func TestGuestLinux7BitFlippedAtEachHopIsCaught(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.Format{BlockSize: hopBlock, PIType: 1}, harness.FilledSize)
	wire := proxy.Start(t, target.Portal())
	filled := harness.Fill(target, r.LoginDevice(target.Via(wire.Addr()), "--ublk", "--provider", "iwarp", "--max-transfer", fmt.Sprint(hopCommand*hopBlock)))
	p := protectedPath{filled, t, wire}

	for i, hop := range []struct {
		flip func(lba int64) error
		log  string // none if only the kernel can know
	}{
		{p.flipBeforeTheWriteArrives, "op=write found_by=initiator where=application-to-iserctl"},
		{p.flipWriteInTheProcess, "op=write found_by=initiator where=inside-iserctl"},
		{p.flipOnTheWayOut, "op=write found_by=target where=iserctl-to-target"},
		{p.flipOnTheMedium, "op=read found_by=target where=medium"},
		{p.flipOnTheWayBack, "op=read found_by=initiator where=target-to-iserctl"},
		{p.flipReadInTheProcess, ""},
	} {
		lba, before := p.Victim(i), p.Attachment.Stats()
		takeKernelLog(t)
		if err := hop.flip(lba); !errors.Is(err, syscall.EILSEQ) {
			t.Fatalf("hop %d: error %v, want EILSEQ", i, err)
		}
		wire.SetHook(nil)
		want := before
		if hop.log != "" {
			want.PIErrors++
			p.Attachment.AwaitLog(append(strings.Fields(hop.log), "field=guard", fmt.Sprint("lba=", lba))...)
		} else if log := takeKernelLog(t); !strings.Contains(log, "guard tag error") ||
			!strings.Contains(log, fmt.Sprintf("rcvd %04x", target.Stored(lba).Tuple().Guard)) {
			t.Errorf("the kernel does not report the guard of block %d:\n%s", lba, log)
		}
		if got := p.Attachment.Stats(); got.PIErrors != want.PIErrors || got.PIErrorsOnArrival != 1 {
			t.Errorf("hop %d: the counters went from %+v to %+v", i, before, got)
		}
		p.Disk.Expect(0, p.Data) // no refused write has changed a block
	}
}

// flipBeforeTheWriteArrives changes the writer's buffer once the kernel has made its tuple.
func (p protectedPath) flipBeforeTheWriteArrives(lba int64) error {
	buf := directBuffer(p.t, harness.Random(2, hopBlock))
	check(p.t, syscall.Kill(p.Attachment.PID, syscall.SIGSTOP))
	resume := sync.OnceFunc(func() { _ = syscall.Kill(p.Attachment.PID, syscall.SIGCONT) })
	defer resume()
	harness.Await(p.t, "every thread to stop", p.isStopped)
	done := p.start((*os.File).WriteAt, lba, buf)
	harness.Await(p.t, "the write to wait for the process", func() bool {
		counts := strings.Fields(string(readFile(p.t, filepath.Join("/sys/block", filepath.Base(p.Attachment.Device), "inflight"))))
		return counts[1] == "1"
	})
	buf[100] ^= 1
	resume()
	return <-done
}

func (p protectedPath) isStopped() bool {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", p.Attachment.PID))
	check(p.t, err)
	for _, thread := range threads {
		if status, _ := os.ReadFile(thread); !bytes.Contains(status, []byte("State:\tT")) {
			return false
		}
	}
	return true
}

// flipWriteInTheProcess holds the command back, so the data has passed its first check and has not been fetched.
func (p protectedPath) flipWriteInTheProcess(lba int64) error {
	data := harness.Random(3, hopCommand*hopBlock)
	held, release := p.holdCommand(lba)
	defer release()
	done := p.start((*os.File).WriteAt, lba, directBuffer(p.t, data))
	<-held
	p.flipInMemory(data[:hopBlock])
	release()
	return <-done
}

func (p protectedPath) flipOnTheWayOut(lba int64) error {
	p.wire.SetHook(proxy.Flip(proxy.ToTarget, uint64(lba), oneBit()))
	return p.Disk.TryWrite(lba*hopBlock, harness.Random(4, hopBlock))
}

func (p protectedPath) flipOnTheMedium(lba int64) error {
	defer p.Target.Store(lba, p.Target.Stored(lba))
	p.Target.Store(lba, p.Target.Damages()[0].Apply(p.Target, lba))
	_, err := p.Disk.TryRead(lba*hopBlock, hopBlock)
	return err
}

func (p protectedPath) flipOnTheWayBack(lba int64) error {
	p.wire.SetHook(proxy.Flip(proxy.ToInitiator, uint64(lba), oneBit()))
	_, err := p.Disk.TryRead(lba*hopBlock, hopBlock)
	return err
}

// flipReadInTheProcess holds the second block of a read back, and changes the first after it has passed its check.
func (p protectedPath) flipReadInTheProcess(lba int64) error {
	verified := p.Attachment.Stats().PIBlocksVerified
	held, release := p.holdCommand(lba + hopCommand)
	defer release()
	done := p.start((*os.File).ReadAt, lba, directBuffer(p.t, make([]byte, (hopCommand+1)*hopBlock)))
	<-held
	harness.Await(p.t, "the first command's check", func() bool { return p.Attachment.Stats().PIBlocksVerified > verified })
	p.flipInMemory(p.Data[lba*hopBlock:][:hopBlock])
	release()
	return <-done
}

func oneBit() []byte {
	mask := make([]byte, hopBlock+pi.TupleLen)
	mask[100] = 1
	return mask
}

// holdCommand stalls the wire at the command for a block.
func (p protectedPath) holdCommand(lba int64) (held <-chan struct{}, release func()) {
	met, released := make(chan struct{}), make(chan struct{})
	meet := sync.OnceFunc(func() { close(met) })
	p.wire.SetHook(func(f *proxy.Frame) {
		if f.Command && f.LBA == uint64(lba) {
			meet()
			<-released
		}
	})
	return met, sync.OnceFunc(func() { close(released) })
}

// directBuffer returns a copy of data in memory that suits O_DIRECT.
func directBuffer(t *testing.T, data []byte) []byte {
	buf, err := unix.Mmap(-1, 0, len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check(t, err)
	t.Cleanup(func() { _ = unix.Munmap(buf) })
	copy(buf, data)
	return buf
}

// start begins direct I/O on the very memory of buf.
func (p protectedPath) start(op func(*os.File, []byte, int64) (int, error), lba int64, buf []byte) <-chan error {
	f, err := os.OpenFile(p.Attachment.Device, os.O_RDWR|unix.O_DIRECT, 0)
	check(p.t, err)
	done := make(chan error, 1)
	go func() {
		_, err := op(f, buf, lba*hopBlock)
		done <- errors.Join(err, f.Close())
	}()
	return done
}

// flipInMemory flips a bit in each copy of block that the attachment's process has, as bad memory would.
func (p protectedPath) flipInMemory(block []byte) {
	maps, err := harness.Proc(p.t, p.Attachment.PID).ProcMaps()
	check(p.t, err)
	mem, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", p.Attachment.PID), os.O_RDWR, 0)
	check(p.t, err)
	defer mem.Close()
	flipped := 0
	for _, m := range maps {
		if !m.Perms.Write || m.Inode != 0 {
			continue
		}
		content := make([]byte, m.EndAddr-m.StartAddr)
		_, err := mem.ReadAt(content, int64(m.StartAddr))
		check(p.t, err)
		for at := bytes.Index(content, block); at >= 0; at = bytes.Index(content, block) {
			content[at] ^= 1
			_, err := mem.WriteAt(content[at:at+1], int64(m.StartAddr)+int64(at))
			check(p.t, err)
			flipped++
		}
	}
	if flipped == 0 {
		p.t.Fatal("the process does not have the block")
	}
}
