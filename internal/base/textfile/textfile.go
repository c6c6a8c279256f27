// Package textfile reads small files that people edit, however they were saved.
package textfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"
)

// MaxSize is the size of the largest file that Read takes.
const MaxSize = 1 << 20

// Read returns the content of a file or a pipe, and its mode.
func Read(path string) ([]byte, fs.FileMode, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, 0, err
	}
	content, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if len(content) > MaxSize {
		return nil, 0, fmt.Errorf("%s is larger than %d bytes", path, MaxSize)
	}
	return content, info.Mode(), err
}

// Lines splits content at LF, CRLF or CR. It undoes the encodings that editors
// announce with a byte-order mark.
func Lines(content []byte) []string {
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decode(content)), "\n")
}

func decode(b []byte) string {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(b) >= 2 && order.Uint16(b) == 0xFEFF {
			var units []uint16
			for b = b[2:]; len(b) >= 2; b = b[2:] {
				units = append(units, order.Uint16(b))
			}
			return string(utf16.Decode(units))
		}
	}
	return string(bytes.TrimPrefix(b, []byte("\uFEFF")))
}
