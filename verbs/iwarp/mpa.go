package iwarp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/iserctl/iserctl/verbs"
)

// The MPA Request and Reply (RFC 5044, 7.1.1; RFC 6581, 6 and 9).
const (
	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	frameHeaderLen = 20
	maxFrameData   = 512
	enhancedLen    = 4
	maxPrivateLen  = maxFrameData - enhancedLen

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagRejected = 0x20
	flagEnhanced = 0x10
	// flagLongFPDUs says that the sender takes FPDUs of any length. It is siw's MPA_RR_FLAG_GSO_EXP,
	// and siw repeats it in its Reply. To an adapter it is a reserved bit, which RFC 5044, 7.1.1
	// has it ignore, and clear in its own frame.
	flagLongFPDUs = 0x08

	flagPeerToPeer = 0x8000 // beside the IRD
	flagReadySend  = 0x4000
	flagReadyWrite = 0x8000 // beside the ORD
	flagReadyRead  = 0x4000
	depthMask      = 0x3fff
	depthUnstated  = 0x3fff // the consumers settle it
)

// errBadFrame marks bytes that are not the expected startup frame.
var errBadFrame = errors.New("bad MPA frame")

// mpaFrame is a Request or a Reply. It has no field for the CRC, which is on if
// either side asks for it, as we always do.
type mpaFrame struct {
	revision          uint8
	markers, rejected bool
	longFPDUs         bool
	private           []byte

	enhanced   bool // the fields below are on the wire
	peerToPeer bool
	ready      ready // none without peerToPeer
	ird, ord   int
}

func bit[T ~uint8 | uint16](set bool, value T) T {
	if set {
		return value
	}
	return 0
}

func (f *mpaFrame) encode(key string) []byte {
	flags := flagCRC | bit[uint8](f.markers, flagMarkers) | bit[uint8](f.longFPDUs, flagLongFPDUs) |
		bit[uint8](f.rejected, flagRejected) | bit[uint8](f.enhanced, flagEnhanced)
	b := append([]byte(key), flags, f.revision, 0, 0)
	if f.enhanced {
		b = binary.BigEndian.AppendUint16(b, uint16(f.ird)|bit[uint16](f.peerToPeer, flagPeerToPeer)|
			bit[uint16](f.ready&readySend != 0, flagReadySend))
		b = binary.BigEndian.AppendUint16(b, uint16(f.ord)|bit[uint16](f.ready&readyWrite != 0, flagReadyWrite)|
			bit[uint16](f.ready&readyRead != 0, flagReadyRead))
	}
	b = append(b, f.private...)
	binary.BigEndian.PutUint16(b[18:], uint16(len(b)-frameHeaderLen))
	return b
}

// readFrame reads one frame and no byte beyond it. It gives up at the first
// wrong byte of the key, because another protocol may never send twenty.
func readFrame(r io.Reader, key string) (*mpaFrame, error) {
	var h [frameHeaderLen]byte
	for got := 0; got < len(h); {
		n, err := io.ReadAtLeast(r, h[got:], 1)
		if err != nil {
			return nil, err
		}
		got += n
		if !strings.HasPrefix(key, string(h[:min(got, len(key))])) {
			return nil, fmt.Errorf("%w: it starts with %+q", errBadFrame, h[:got])
		}
	}
	flags, length := h[16], int(binary.BigEndian.Uint16(h[18:]))
	f := &mpaFrame{
		revision:  h[17],
		markers:   flags&flagMarkers != 0,
		longFPDUs: flags&flagLongFPDUs != 0,
		rejected:  flags&flagRejected != 0,
		enhanced:  flags&flagEnhanced != 0 && h[17] == 2, // revision 1 reserves the bit
	}
	if f.revision != 1 && f.revision != 2 {
		return nil, fmt.Errorf("%w: revision %d", errBadFrame, f.revision)
	}
	if length > maxFrameData || f.enhanced && length < enhancedLen {
		return nil, fmt.Errorf("%w: %d bytes of private data", errBadFrame, length)
	}
	f.private = make([]byte, length)
	if _, err := io.ReadFull(r, f.private); err != nil {
		return nil, err
	}
	if f.enhanced {
		ird, ord := binary.BigEndian.Uint16(f.private), binary.BigEndian.Uint16(f.private[2:])
		f.ird, f.ord = int(ird&depthMask), int(ord&depthMask)
		if f.peerToPeer = ird&flagPeerToPeer != 0; f.peerToPeer {
			f.ready = bit(ird&flagReadySend != 0, readySend) |
				bit(ord&flagReadyWrite != 0, readyWrite) | bit(ord&flagReadyRead != 0, readyRead)
		}
		f.private = f.private[enhancedLen:]
	}
	return f, nil
}

// params returns what the frame's sender said. A plain frame states no depths,
// so its sender is taken to serve one Read at a time and to issue many.
func (f *mpaFrame) params() verbs.Params {
	p := verbs.Params{IRD: f.ird, ORD: f.ord, Private: f.private}
	if !f.enhanced {
		p.IRD, p.ORD = 1, maxReads
	}
	if p.IRD == depthUnstated {
		p.IRD = maxReads
	}
	if p.ORD == depthUnstated {
		p.ORD = maxReads
	}
	return p
}

// answer returns the Reply to the Request f, in the form that f has.
func (f *mpaFrame) answer(ird, ord int, private []byte) *mpaFrame {
	if f.ord == depthUnstated {
		ird = depthUnstated
	}
	if f.ird == depthUnstated {
		ord = depthUnstated
	}
	return &mpaFrame{
		revision: f.revision, enhanced: f.enhanced, longFPDUs: f.longFPDUs, private: private,
		peerToPeer: f.peerToPeer, ready: f.readyAnswer(), ird: ird, ord: ord,
	}
}

// readyAnswer returns the ready message for the Reply to f. It is a single one of those
// offered, since cxgb4 takes a Write if it sees one and then finds that it cannot send it.
func (f *mpaFrame) readyAnswer() ready {
	return bit(f.peerToPeer, cmp.Or(f.ready.choose(), readyWrite))
}
