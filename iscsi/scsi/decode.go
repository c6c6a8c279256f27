package scsi

import (
	"bytes"
	"fmt"
	"math"
	"strings"
)

// ShortError reports data that ends too early. If the allocation length cut it
// off, ask again for Need bytes, within a limit: Need comes from the peer.
type ShortError struct {
	What       string
	Have, Need int // bytes
}

func (e *ShortError) Error() string {
	return fmt.Sprintf("%s is cut short: %d of %d bytes", e.What, e.Have, e.Need)
}

// counted returns what follows a header whose last four bytes give its length.
func counted(b []byte, what string, headerLen int) ([]byte, error) {
	need := headerLen
	if len(b) >= headerLen {
		need = int(min(uint64(headerLen)+uint64(be.Uint32(b[headerLen-4:])), math.MaxInt32))
	}
	if len(b) < need {
		return nil, &ShortError{what, len(b), need}
	}
	return b[headerLen:need], nil
}

// printable trims a text field's padding and spells each byte that is not
// printable ASCII as \xNN. It does the same to a backslash, so that fields that
// differ stay different.
func printable(b []byte) string {
	var s strings.Builder
	for _, c := range bytes.Trim(b, " \x00") {
		if c < ' ' || c > '~' || c == '\\' {
			fmt.Fprintf(&s, `\x%02x`, c)
		} else {
			s.WriteByte(c)
		}
	}
	return s.String()
}
