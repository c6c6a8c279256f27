package proxy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
)

const (
	startupLen = 20 // a Request or Reply up to its private data (RFC 5044, 7.1)
	lengthLen  = 2  // an FPDU is a length, a ULPDU, a pad and a CRC (RFC 5044, 4.1)
	crcLen     = 4
	maxFPDU    = startupLen + 1<<16 // holds a startup frame too
)

var (
	errMalformed = errors.New("malformed MPA stream")
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	be           = binary.BigEndian
)

// readStartup reads the Request or Reply into buf.
func readStartup(r io.Reader, buf []byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buf[:startupLen]); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(buf, []byte("MPA ID Re")) {
		return nil, fmt.Errorf("%w: it starts with %q", errMalformed, buf[:startupLen])
	}
	frame := buf[:startupLen+int(be.Uint16(buf[18:]))]
	_, err := io.ReadFull(r, frame[startupLen:])
	return frame, err
}

// readFPDU reads one FPDU into buf and checks its CRC, which both of our ends always ask for.
func readFPDU(r io.Reader, buf []byte) ([]byte, error) {
	if _, err := io.ReadFull(r, buf[:lengthLen]); err != nil {
		return nil, err
	}
	n := int(be.Uint16(buf))
	padded := (lengthLen + n + 3) &^ 3
	fpdu := buf[:padded+crcLen]
	if _, err := io.ReadFull(r, fpdu[lengthLen:]); err != nil {
		return nil, err
	}
	if got, want := binary.LittleEndian.Uint32(fpdu[padded:]), crc32.Checksum(fpdu[:padded], castagnoli); got != want {
		return nil, fmt.Errorf("%w: an FPDU has CRC %#08x, want %#08x", errMalformed, got, want)
	}
	if n < taggedLen || n < headerLen(ulpduOf(fpdu)) {
		return nil, fmt.Errorf("%w: a ULPDU of %d bytes has no room for its DDP header", errMalformed, n)
	}
	return fpdu, nil
}

func ulpduOf(fpdu []byte) []byte { return fpdu[lengthLen:][:be.Uint16(fpdu)] }

func mendCRC(fpdu []byte) {
	end := len(fpdu) - crcLen
	binary.LittleEndian.PutUint32(fpdu[end:], crc32.Checksum(fpdu[:end], castagnoli))
}
