package sock

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// RecordWriter sends a buffer as several records with one system call. TCP starts a
// new segment with each record, and never joins two. It counts as the Conn's one writer.
type RecordWriter struct {
	writer // its iov has one element for each record
	raw    syscall.RawConn
	msgs   []mmsghdr
}

// mmsghdr is the kernel's struct of that name.
type mmsghdr struct {
	unix.Msghdr
	sent uint32
}

// Records returns a writer that takes up to most records in one call.
func (c *Conn) Records(most int) *RecordWriter {
	w := &RecordWriter{raw: c.raw, msgs: make([]mmsghdr, most)}
	w.bindTo(c.raw, "sendmmsg", most, w.send)
	for i := range w.msgs {
		w.msgs[i].Iov = &w.iov[:most][i]
		w.msgs[i].SetIovlen(1)
	}
	return w
}

// Write is TryWrite, or with wait WriteSome, for buf less its first skip bytes. A record
// ends at each of ends, which rise, and at the end of buf.
func (w *RecordWriter) Write(buf []byte, ends []int, skip int, wait bool) (int, error) {
	w.iov = w.iov[:0]
	for i := 0; i <= len(ends) && len(w.iov) < len(w.msgs); i++ {
		end := len(buf)
		if i < len(ends) {
			end = ends[i]
		}
		if end > skip {
			w.iov, skip = appendIovec(w.iov, buf[skip:end]), end
		}
	}
	if wait {
		return w.result(w.room.Wait())
	}
	return w.result(w.raw.Control(w.try))
}

// send is transfer for records. The kernel stops at the first that it takes only part of.
func (w *RecordWriter) send(fd uintptr) {
	const flags = unix.MSG_EOR | unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	raceRelease()
	var records uintptr
	for w.errno = unix.EINTR; w.errno == unix.EINTR; {
		records, _, w.errno = syscall.RawSyscall6(unix.SYS_SENDMMSG, fd, uintptr(unsafe.Pointer(&w.msgs[0])), uintptr(len(w.iov)), flags, 0, 0)
	}
	if w.n = 0; w.errno != 0 {
		return
	}
	for i := range records {
		w.n += int(w.msgs[i].sent)
	}
	raceAccess(w.iov, w.n, false)
}

// SegmentSizer returns a function that asks for the most bytes that TCP now puts in a segment.
// It does not allocate, and gives 0 once the socket is closed. One goroutine at a time may call it.
func (c *Conn) SegmentSizer() func() int {
	var size int
	ask := func(fd uintptr) { size, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG) }
	return func() int {
		size = 0
		_ = c.raw.Control(ask)
		return size
	}
}
