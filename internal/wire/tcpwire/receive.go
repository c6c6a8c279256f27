package tcpwire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// A read takes as much as it can, for the sake of small PDUs. But what it takes
// of a large one has to be copied. So after a data segment of largeSegment bytes,
// reads look only peekLen bytes ahead for the next peekPDUs headers.
const (
	largeSegment = 32 << 10
	peekLen      = 4<<10 + 256
	peekPDUs     = 4
)

// receiver cuts the stream into PDUs. It is a sock.Receiver.
type receiver struct {
	*Conn
	buf        []byte
	start, end int // buf[start:end] is not parsed yet
	peeking    int // PDUs to go until reads are whole again
	heard      bool
	delivered  bool // the Handler is owed a BatchEnd

	// The PDU whose header is in and whose data is not.
	open     bool
	header   pdu.Header
	ahs      [maxAHSLen]byte
	buffered int     // the length of its data, if that stays in buf
	sink     Payload // otherwise, the part that is still to come
	digested bool
	sum      uint32
}

func newReceiver(c *Conn) *receiver {
	return &receiver{Conn: c, buf: make([]byte, MaxBuffered+maxFraming)}
}

// run receives until the connection ends, and says why it did.
func (r *receiver) run() error {
	err := r.sock.Receive(r)
	_, failed := errors.AsType[*os.SyscallError](err)
	switch {
	case !r.heard && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)):
		return fmt.Errorf("%w: it hung up without a word (%w)", ErrNotISCSI, err)
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the peer closed the connection: %w", err)
	case failed:
		return fmt.Errorf("receive from the peer: %w", err)
	}
	return err
}

// inPlace returns the memory that the next bytes can go straight to. While a
// sink has room, buf is empty.
func (r *receiver) inPlace() []byte {
	if r.sink.Len == 0 || r.sink.View != nil {
		return nil
	}
	return r.sink.next(r.sink.Len)
}

func (r *receiver) Space() (first, second []byte) {
	first, second = r.inPlace(), r.buf[r.end:]
	if r.peeking > 0 && (!r.open || first != nil) {
		second = second[:peekLen]
	}
	return first, second
}

func (r *receiver) Received(n int) (answering bool, err error) {
	if !r.heard {
		r.heard = true
		// Another protocol's greeting may be shorter than a header.
		if (*pdu.Header)(r.buf).Opcode() != r.cfg.First {
			return false, fmt.Errorf("%w: it began with %q", ErrNotISCSI, r.buf[:min(n, 16)])
		}
	}
	placed := r.inPlace()
	placed = placed[:min(n, len(placed))]
	r.sink.countDirect(len(placed))
	r.sunk(placed)
	r.end += n - len(placed)

	for more := true; more && err == nil; {
		switch {
		case r.dead.Load():
			err = net.ErrClosed
		case r.open:
			more, err = r.takeData()
		default:
			more, err = r.takeHeader()
		}
	}
	if r.start > 0 {
		r.start, r.end = 0, copy(r.buf, r.buf[r.start:r.end])
	}
	if r.delivered {
		r.delivered = false
		r.handler.BatchEnd()
		r.Kick()
	}
	return false, err
}

func (r *receiver) Idle() {}

// takeHeader opens the next PDU, if all of its header is in.
func (r *receiver) takeHeader() (ok bool, err error) {
	b := r.buf[r.start:r.end]
	if len(b) < pdu.HeaderLen {
		return false, nil
	}
	h, digests := (*pdu.Header)(b), r.digests.Load()
	if h.AHSLen() > 0 && h.Opcode() != pdu.OpCommand {
		// No other PDU has one. If the length is damaged, the bytes may never come.
		return false, fmt.Errorf("the peer's %v has an additional header", h.Opcode())
	}
	n := pdu.HeaderLen + h.AHSLen()
	size := n + digestSize(digests.Header)
	if len(b) < size {
		return false, nil
	}
	if digests.Header && crc.Update(0, b[:n]) != binary.LittleEndian.Uint32(b[n:]) {
		return false, errHeaderDigest
	}
	r.start += size
	r.header = *h
	if r.sink, err = r.handler.Header(&r.header, r.ahs[:copy(r.ahs[:], b[pdu.HeaderLen:n])]); err != nil {
		return false, err
	}
	r.open, r.buffered = true, h.DataLen()-r.sink.Len
	r.digested, r.sum = digests.Data && h.DataLen() > 0, 0
	if r.buffered > MaxBuffered {
		return false, fmt.Errorf("the peer's %v has %d bytes of data, above the limit of %d", h.Opcode(), r.buffered, MaxBuffered)
	}
	r.peeking = max(r.peeking-1, 0)
	if len(r.inPlace()) >= largeSegment {
		r.peeking = peekPDUs
	}
	return true, nil
}

// takeData moves the open PDU on, and delivers it if it is whole.
func (r *receiver) takeData() (ok bool, err error) {
	if n := min(r.sink.Len, r.end-r.start); n > 0 {
		data := r.buf[r.start:][:n]
		switch {
		case r.sink.View == nil:
			copy(r.sink.next(n), data)
		case r.digested:
			r.sum = r.sink.View.PlaceSum(data, r.sink.Offset, r.sum)
		default:
			r.sink.View.Place(data, r.sink.Offset)
		}
		r.sunk(data)
		r.start += n
	}
	b := r.buf[r.start:r.end]
	padded := r.buffered + pdu.Pad(r.header.DataLen())
	size := padded + digestSize(r.digested)
	if r.sink.Len > 0 || len(b) < size {
		return false, nil
	}
	if r.digested && crc.Update(r.sum, b[:padded]) != binary.LittleEndian.Uint32(b[padded:]) {
		return false, fmt.Errorf("%w, in a %v", errDataDigest, r.header.Opcode())
	}
	var data []byte
	if r.buffered > 0 {
		data = b[:r.buffered:r.buffered]
	}
	r.start += size
	r.open, r.sink, r.delivered = false, Payload{}, true
	return true, r.handler.PDU(&r.header, r.ahs[:r.header.AHSLen()], data)
}

// sunk accounts for data that has gone to the sink.
func (r *receiver) sunk(data []byte) {
	r.sink.advance(len(data))
	r.placed.Add(uint64(len(data)))
	if r.digested && r.sink.View == nil {
		r.sum = crc.Update(r.sum, data)
	}
}

func digestSize(on bool) int {
	if on {
		return digestLen
	}
	return 0
}
