package nbdclient

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Fixed newstyle negotiation, from the NBD project's doc/proto.md. Nothing is
// shared with the server's package, so that a mistake there is not repeated here.
const (
	greeting = "NBDMAGICIHAVEOPT"
	// hello sets the fixed newstyle flag and sends GO for the empty name, with one
	// request for information: the block sizes.
	hello = "\x00\x00\x00\x01" + "IHAVEOPT" + "\x00\x00\x00\x07" + "\x00\x00\x00\x08" +
		"\x00\x00\x00\x00" + "\x00\x01" + "\x00\x03"

	optionReplyMagic = 0x0003e889045565a9
	maxOptionReply   = 64 << 10

	repAck  = 1
	repInfo = 3

	infoExport    = 0
	infoBlockSize = 3
)

// export is what the server said about its disk.
type export struct {
	size       int64
	blockSize  int
	maxPayload int64
}

func negotiate(rw io.ReadWriter) (export, error) {
	var b [18]byte
	if _, err := io.ReadFull(rw, b[:]); err != nil {
		return export{}, err
	}
	if string(b[:16]) != greeting || b[17]&1 == 0 {
		return export{}, errors.New("the server does not speak fixed newstyle NBD")
	}
	if _, err := io.WriteString(rw, hello); err != nil {
		return export{}, err
	}
	e := export{size: -1, blockSize: 1, maxPayload: 32 << 20} // the protocol's defaults
	for {
		kind, data, err := readOptionReply(rw)
		switch {
		case err != nil:
			return export{}, err
		case kind == repInfo:
			e.learn(data)
		case kind != repAck:
			return export{}, fmt.Errorf("the server refused the default export with %#x %q", kind, data)
		case e.size < 0 || e.blockSize < 1 || e.maxPayload < int64(e.blockSize):
			return export{}, errors.New("the server gave no usable size or block size")
		default:
			e.maxPayload -= e.maxPayload % int64(e.blockSize)
			return e, nil
		}
	}
}

func readOptionReply(r io.Reader) (kind uint32, data []byte, err error) {
	var b [20]byte
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(b[16:])
	if binary.BigEndian.Uint64(b[:]) != optionReplyMagic || size > maxOptionReply {
		return 0, nil, fmt.Errorf("malformed option reply %x", b)
	}
	data = make([]byte, size)
	_, err = io.ReadFull(r, data)
	return binary.BigEndian.Uint32(b[12:]), data, err
}

// learn ignores information of any other kind or length.
func (e *export) learn(info []byte) {
	switch {
	case len(info) == 12 && binary.BigEndian.Uint16(info) == infoExport:
		e.size = int64(binary.BigEndian.Uint64(info[2:]))
	case len(info) == 14 && binary.BigEndian.Uint16(info) == infoBlockSize:
		e.blockSize = int(binary.BigEndian.Uint32(info[2:]))
		e.maxPayload = min(e.maxPayload, int64(binary.BigEndian.Uint32(info[10:])))
	}
}
