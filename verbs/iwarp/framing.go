package iwarp

import (
	"net"

	"github.com/iserctl/iserctl/internal/wire/sock"
)

// An adapter places each TCP segment as it comes, so it wants whole FPDUs in each
// (RFC 5041, 5.2; RFC 5044, 4.5 and 5.1). Linux's qed driver takes others on a slow path,
// and cannot take one that is larger than a packet. Software reads a stream, and is
// fastest with the longest FPDUs.
const (
	// longFPDU is the longest FPDU that we send. As any multiple of 4, it needs no pad
	// under either header, and siw mistakes a split pad for a bad CRC.
	longFPDU = (lengthLen+maxSegment)&^3 + crcLen
	// minMSS leaves room for the smallest MULPDU, 128 bytes, and a marker (RFC 5044, 4.5).
	minMSS = 140
	// maxWireMSS is above the segments of any Ethernet, jumbo frames included.
	maxWireMSS = 16 << 10
	// minCut is the shortest FPDU that a message is cut to, to fill a TCP segment. So
	// Read Requests, Terminates and iSER's commands and responses stay in one piece.
	minCut = 256
	// maxRecords has a full staging buffer leave in one system call, even if each
	// segment of an Ethernet is a record.
	maxRecords = 256
)

// packer lays the FPDUs of a batch out in TCP segments. TCP cuts a record at each MSS,
// so one record goes on for as long as its FPDUs fill their segments to the last byte.
type packer struct {
	askMSS func() int
	out    *sock.RecordWriter
	mss    int   // 0 until this batch needs it
	used   int   // bytes in the last segment
	ends   []int // of the batch's records, but for the last
}

func newPacker(s *sock.Conn) *packer {
	return &packer{askMSS: s.SegmentSizer(), out: s.Records(maxRecords), ends: make([]int, 0, maxRecords-1)}
}

// reset begins a batch. The path's MTU may have changed since the last.
func (p *packer) reset() { p.mss, p.used, p.ends = 0, 0, p.ends[:0] }

// room returns how long the next FPDU may be without its markers, for a message whose
// rest would make one of want bytes. It returns 0 if the batch can take no more.
func (w *socketWriter) room(want int) int {
	p := w.packer
	if p == nil {
		return longFPDU
	}
	if p.mss == 0 {
		if want <= w.unmarked(minMSS-p.used) {
			return want // so a lone command or response costs no further system call
		}
		p.mss = max(p.askMSS(), minMSS)
	}
	if p.used == p.mss {
		p.used = 0
	}
	if p.used > 0 && w.unmarked(p.mss-p.used) < min(want, minCut) {
		if len(p.ends) == cap(p.ends) {
			return 0
		}
		p.ends, p.used = append(p.ends, w.staged), 0
	}
	return min(w.unmarked(p.mss-p.used), longFPDU)
}

// onLoopback reports whether tcp has both ends in this machine's own TCP, and no segment
// size that a network would give it. No adapter can be at the other end of that.
func onLoopback(tcp net.Conn, s *sock.Conn) bool {
	local, _ := tcp.LocalAddr().(*net.TCPAddr)
	remote, _ := tcp.RemoteAddr().(*net.TCPAddr)
	return local != nil && remote != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP)) &&
		s.SegmentSizer()() > maxWireMSS
}

// frameFor sets the transmitter up for the peer that sent f. Nobody has the token yet.
func (c *conn) frameFor(f *mpaFrame) {
	c.tx.markers = f.markers
	if !f.longFPDUs && !onLoopback(c.tcp, c.sock) {
		c.tx.packer = newPacker(c.sock)
	}
}
