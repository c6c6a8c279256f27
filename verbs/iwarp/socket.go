package iwarp

import (
	"encoding/binary"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

// socketWriter is the staging buffer and its way to the socket.
type socketWriter struct {
	buf     []byte
	staged  int  // buf[:staged] is whole FPDUs
	written int  // the socket has taken buf[:written]
	blocked bool // it would not take more
	list    [1][]byte

	packer  *packer // nil if the peer takes long FPDUs
	markers bool
	origin  int // how far buf[0] is behind the place of a marker
}

// commit adds the FPDU that has been put behind what is staged. Its segment has n bytes,
// and sum is its CRC up to the pad.
func (w *socketWriter) commit(n int, sum uint32) {
	size := fpduLen(n)
	if w.markers {
		w.insertMarkers(w.staged, size)
		size = w.marked(w.staged, size)
		seal(w.buf[w.staged:][:size])
	} else {
		body := w.buf[w.staged:][:size-crcLen]
		if pad := body[lengthLen+n:]; len(pad) > 0 {
			sum = crc.Update(sum, pad)
		}
		binary.LittleEndian.PutUint32(w.buf[w.staged+len(body):], sum)
	}
	w.staged += size
	if w.packer != nil {
		w.packer.used += size
	}
}

// write sends what is staged. Without wait, it leaves what the socket does not
// take at once.
func (w *socketWriter) write(to *sock.Conn, wait bool) (err error) {
	w.list[0] = w.buf[:w.staged]
	for more := true; more; more = wait && err == nil && w.written < w.staged {
		var n int
		switch {
		case w.packer != nil:
			n, err = w.packer.out.Write(w.list[0], w.packer.ends, w.written, wait)
		case wait:
			n, err = to.WriteSome(w.list[:], w.written)
		default:
			n, err = to.TryWrite(w.list[:], w.written)
		}
		w.written += n
	}
	if w.blocked = w.written < w.staged; !w.blocked {
		w.restart(w.staged)
	}
	return err
}

// restart begins a new batch with the bytes below end that are not written.
func (w *socketWriter) restart(end int) {
	w.origin = (w.origin + w.written) % markerPeriod
	w.staged, w.written = copy(w.buf, w.buf[w.written:end]), 0
	if w.packer != nil {
		if w.packer.reset(); w.staged > 0 {
			w.packer.ends = append(w.packer.ends, w.staged)
		}
	}
}

// abandon drops what is staged, except for the rest of an FPDU that is partly sent.
func (w *socketWriter) abandon() {
	end := 0
	for end < w.written {
		length := end
		if w.markers && w.toMarker(end) == 0 {
			length += markerLen
		}
		end += w.marked(end, fpduLen(segmentLen(w.buf[length:])))
	}
	w.restart(end)
}
