package nbd

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/iserctl/iserctl/block"
)

// Fixed newstyle negotiation, from the NBD project's doc/proto.md.
const (
	greetingMagic    = "NBDMAGIC"
	optionMagic      = "IHAVEOPT"
	optionReplyMagic = 0x0003e889045565a9

	flagFixedNewstyle = 1 << 0
	flagNoZeroes      = 1 << 1
	knownFlags        = flagFixedNewstyle | flagNoZeroes

	optExportName      = 1
	optAbort           = 2
	optList            = 3
	optInfo            = 6
	optGo              = 7
	optStructuredReply = 8
	optListMetaContext = 9
	optSetMetaContext  = 10

	repAck            = 1
	repServer         = 2
	repInfo           = 3
	repMetaContext    = 4
	repErrUnsupported = 1<<31 | 1
	repErrInvalid     = 1<<31 | 3
	repErrUnknown     = 1<<31 | 6
	repErrTooBig      = 1<<31 | 9

	infoExport    = 0
	infoBlockSize = 3
)

// maxOptionData limits one option. The protocol's longest string is 4096 bytes.
const maxOptionData = 64 << 10

const (
	onlyExport = "the only export has the empty name"
	badLengths = "the lengths in the option do not add up"
)

// stage is how far a client has come. The values are part of a clientState.
type stage uint8

const (
	connected stage = iota
	greeted         // its flags are next
	haggling
	transmitting
)

// terms are what a client has negotiated so far. The kernel has none.
type terms struct {
	stage      stage
	noZeroes   bool
	structured bool
	allocation bool // it has selected allocationContext
}

// negotiation is one step of a handshake. It reads no byte ahead, because requests
// may follow the last option at once.
type negotiation struct {
	in     io.Reader
	disk   block.Disk
	terms  *terms
	option uint32 // the one being answered
	out    []byte // its answer so far
}

// negotiate reads the client's next message, and returns the answer, which an error may have
// too. It leaves t alone unless the message is whole. errFinished is the client's leave.
func negotiate(in io.Reader, disk block.Disk, t *terms) (answer []byte, err error) {
	n := negotiation{in: in, disk: disk, terms: t}
	switch t.stage {
	case connected:
		n.out, t.stage = binary.BigEndian.AppendUint16([]byte(greetingMagic+optionMagic), knownFlags), greeted
	case greeted:
		err = n.readFlags()
	default:
		var ready bool
		if ready, err = n.next(); ready {
			t.stage = transmitting
		}
	}
	return n.out, err
}

func (n *negotiation) readFlags() error {
	var b [4]byte
	if _, err := io.ReadFull(n.in, b[:]); err != nil {
		return err
	}
	flags := binary.BigEndian.Uint32(b[:])
	if flags&^knownFlags != 0 {
		return fmt.Errorf("%w: unknown handshake flags %#x", errProtocol, flags&^knownFlags)
	}
	n.terms.noZeroes, n.terms.stage = flags&flagNoZeroes != 0, haggling
	return nil
}

// next reads one option and leaves its answer in n.out.
func (n *negotiation) next() (ready bool, err error) {
	data, err := n.readOption()
	if err != nil {
		return false, err
	}
	switch n.option {
	case optExportName:
		if len(data) > 0 {
			return false, fmt.Errorf("%w: it named an export, but %s", errProtocol, onlyExport)
		}
		n.out = n.appendExport(n.out, n.disk.Geometry())
		if !n.terms.noZeroes {
			n.out = append(n.out, make([]byte, 124)...)
		}
		return true, nil
	case optInfo, optGo:
		return n.describe(data) && n.option == optGo, nil
	case optList:
		if len(data) > 0 {
			n.reply(repErrInvalid, []byte("LIST takes no data"))
			break
		}
		n.reply(repServer, make([]byte, 4)) // a name of length 0
		n.reply(repAck, nil)
	case optStructuredReply:
		if len(data) > 0 {
			n.reply(repErrInvalid, []byte("STRUCTURED_REPLY takes no data"))
			break
		}
		n.terms.structured = true
		n.reply(repAck, nil)
	case optListMetaContext, optSetMetaContext:
		n.metaContext(data)
	case optAbort:
		n.reply(repAck, nil)
		return false, errFinished
	default:
		n.reply(repErrUnsupported, nil)
	}
	return false, nil
}

func (n *negotiation) readOption() ([]byte, error) {
	var b [16]byte
	if _, err := io.ReadFull(n.in, b[:]); err != nil {
		return nil, err
	}
	if string(b[:8]) != optionMagic {
		return nil, fmt.Errorf("%w: an option begins with %q, not %q", errProtocol, b[:8], optionMagic)
	}
	n.option = binary.BigEndian.Uint32(b[8:])
	size := binary.BigEndian.Uint32(b[12:])
	if size > maxOptionData {
		if n.option != optExportName { // which has no way to fail but closing
			n.reply(repErrTooBig, nil)
		}
		return nil, fmt.Errorf("%w: option %d has %d bytes, and the limit is %d", errProtocol, n.option, size, maxOptionData)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(n.in, data)
	return data, err
}

// describe answers INFO or GO, and reports whether it agreed. The block sizes
// go to every client, asked for or not, because unaligned requests are refused.
func (n *negotiation) describe(data []byte) bool {
	name, ok := exportName(data)
	if !ok {
		n.reply(repErrInvalid, []byte(badLengths))
		return false
	}
	if len(name) > 0 {
		n.reply(repErrUnknown, []byte(onlyExport))
		return false
	}
	g := n.disk.Geometry()
	n.reply(repInfo, n.appendExport(binary.BigEndian.AppendUint16(nil, infoExport), g))
	sizes := binary.BigEndian.AppendUint16(nil, infoBlockSize)
	for _, size := range []int{g.BlockSize, max(g.BlockSize, 4096), block.MaxPayload} {
		sizes = binary.BigEndian.AppendUint32(sizes, uint32(size))
	}
	n.reply(repInfo, sizes)
	n.reply(repAck, nil)
	return true
}

// exportName parses the data of INFO and GO: a name, then a list of 16-bit ids.
func exportName(data []byte) (name []byte, ok bool) {
	name, rest, ok := cutString(data)
	return name, ok && len(rest) >= 2 && len(rest) == 2+2*int(binary.BigEndian.Uint16(rest))
}

// cutString takes a string and its 32-bit length from the front of data.
func cutString(data []byte) (text, rest []byte, ok bool) {
	if len(data) < 4 || binary.BigEndian.Uint32(data) > uint32(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + binary.BigEndian.Uint32(data)
	return data[4:end], data[end:], true
}

// appendExport offers several connections, since a flush covers the whole Disk.
func (n *negotiation) appendExport(b []byte, g block.Geometry) []byte {
	flags := transmissionFlags(g) | flagCanMultiConn
	if flags&flagSendWriteZeroes != 0 && g.FastZero {
		flags |= flagSendFastZero
	}
	if n.terms.structured {
		flags |= flagSendDF
	}
	b = binary.BigEndian.AppendUint64(b, uint64(g.Size))
	return binary.BigEndian.AppendUint16(b, flags)
}

func (n *negotiation) reply(kind uint32, data []byte) {
	n.out = binary.BigEndian.AppendUint64(n.out, optionReplyMagic)
	n.out = binary.BigEndian.AppendUint32(n.out, n.option)
	n.out = binary.BigEndian.AppendUint32(n.out, kind)
	n.out = binary.BigEndian.AppendUint32(n.out, uint32(len(data)))
	n.out = append(n.out, data...)
}
