package scsi

import (
	"bytes"
	"fmt"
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
