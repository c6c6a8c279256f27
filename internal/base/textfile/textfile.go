// Package textfile reads small files that people edit, however they were saved.
package textfile

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
// announce with a byte-order mark, and leaves other bytes as they are.
func Lines(content []byte) []string {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // bad UTF-16 gives U+FFFD, not an error
	return strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n")
}
