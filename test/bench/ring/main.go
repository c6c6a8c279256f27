// Command ring compares io_uring with plain system calls, for what the transports and the
// target do with sockets and files. The ring gets its best case: a whole batch in one call.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/host/uring"
)

const (
	rounds   = 21
	batches  = 200 // in a round
	fileSize = 256 << 20
	page     = 4096
	depth    = 32
)

// A call is a read or a write. The offset of a socket's is -1.
type call struct {
	op  uring.Op
	fd  int
	buf uring.Buffer
	off int64
}

// A job fills in the calls of one batch.
type job struct {
	name string
	next func(batch []call) []call
}

func main() {
	memory := flag.String("dir", "/dev/shm", "a tmpfs `folder` with room for 256 MiB")
	disk := flag.String("disk", os.TempDir(), "a `folder` on a disk, with as much room")
	flag.Parse()
	if err := run(*memory, *disk); err != nil {
		fmt.Fprintln(os.Stderr, "ring:", err)
		os.Exit(1)
	}
}

func run(folders ...string) error {
	runtime.LockOSThread()
	ring, err := uring.New(depth)
	if err != nil {
		return err
	}
	buf, err := uring.NewBuffer(depth * page)
	if err != nil {
		return err
	}
	ends, err := connected()
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(ends)
	var jobs []job
	for _, size := range []int{page, 32 << 10} {
		jobs = append(jobs, job{fmt.Sprintf("send and receive %d KiB", size>>10), func(batch []call) []call {
			return append(batch, call{uring.OpWrite, int(ends[0].Fd()), buf[:size], -1}, call{uring.OpRead, int(ends[1].Fd()), buf[size:][:size], -1})
		}})
	}
	for _, folder := range folders {
		f, err := cachedFile(folder)
		if err != nil {
			return err
		}
		defer f.Close()
		jobs = append(jobs, fileJob("read", uring.OpRead, f, folder, buf), fileJob("write", uring.OpWrite, f, folder, buf))
	}

	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "CPU time of a batch, medians of %d rounds\tsystem calls, µs\tio_uring, µs\tratio\n", rounds)
	for _, j := range jobs {
		var plain, ringed []float64
		for range rounds {
			a, errA := measure(j, directly)
			b, errB := measure(j, func(batch []call) error { return through(ring, batch) })
			if err := errors.Join(errA, errB); err != nil {
				return fmt.Errorf("%s: %w", j.name, err)
			}
			plain, ringed = append(plain, a), append(ringed, b)
		}
		slices.Sort(plain)
		slices.Sort(ringed)
		fmt.Fprintf(w, "%s\t%.1f\t%.1f\t%.2f\n", j.name, plain[rounds/2], ringed[rounds/2], ringed[rounds/2]/plain[rounds/2])
	}
	return w.Flush()
}

func connected() (ends [2]*os.File, err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return ends, err
	}
	defer l.Close()
	for i, open := range []func() (net.Conn, error){func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) }, l.Accept} {
		c, err := open()
		if err != nil {
			return ends, err
		}
		defer c.Close()
		if ends[i], err = c.(*net.TCPConn).File(); err != nil {
			return ends, err
		}
		// As the transports do on loopback, which BBR would pace.
		if err := unix.SetsockoptString(int(ends[i].Fd()), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"); err != nil {
			return ends, err
		}
	}
	return ends, nil
}

// cachedFile writes a page at a time, as a load of small writes does.
func cachedFile(folder string) (*os.File, error) {
	f, err := os.CreateTemp(folder, "iserctl-bench-")
	if err != nil {
		return nil, err
	}
	err = os.Remove(f.Name())
	for data, n := make([]byte, page), 0; n < fileSize && err == nil; n += page {
		_, err = f.Write(data)
	}
	return f, errors.Join(err, f.Sync())
}

func fileJob(verb string, op uring.Op, f *os.File, folder string, buf uring.Buffer) job {
	fd := int(f.Fd())
	return job{fmt.Sprintf("%s %d pages in %s", verb, depth, folder), func(batch []call) []call {
		for i := range depth {
			batch = append(batch, call{op, fd, buf[i*page:][:page], rand.Int64N(fileSize/page) * page})
		}
		return batch
	}}
}

// measure returns the microseconds of a batch. They include those of the ring's kernel threads.
func measure(j job, do func([]call) error) (float64, error) {
	batch, start := make([]call, 0, depth), cpuTime()
	for range batches {
		if err := do(j.next(batch)); err != nil {
			return 0, err
		}
	}
	return (cpuTime() - start).Seconds() * 1e6 / batches, nil
}

func cpuTime() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) // every kernel has that clock
	return time.Duration(ts.Nano())
}

func directly(batch []call) (err error) {
	for _, c := range batch {
		var n int
		switch {
		case c.off < 0 && c.op == uring.OpRead:
			n, err = unix.Read(c.fd, c.buf)
		case c.off < 0:
			n, err = unix.Write(c.fd, c.buf)
		case c.op == uring.OpRead:
			n, err = unix.Pread(c.fd, c.buf, c.off)
		default:
			n, err = unix.Pwrite(c.fd, c.buf, c.off)
		}
		if err := c.check(n, err); err != nil {
			return err
		}
	}
	return nil
}

func through(ring *uring.Ring, batch []call) error {
	for i, c := range batch {
		ring.Add(&uring.Entry{Op: c.op, FD: int32(c.fd), Off: uint64(c.off), Address: c.buf.Address(), Len: uint32(len(c.buf)), UserData: uint64(i)})
	}
	for left := len(batch); left > 0; {
		if err := ring.Enter(true); err != nil {
			return err
		}
		for done, ok := ring.Next(); ok; done, ok = ring.Next() {
			if err := batch[done.UserData].check(int(done.Result), done.Err()); err != nil {
				return err
			}
			left--
		}
	}
	return nil
}

func (c call) check(n int, err error) error {
	if err == nil && n != len(c.buf) {
		return fmt.Errorf("a call moved %d of %d bytes", n, len(c.buf))
	}
	return err
}
