package trace

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

const (
	// maxItem is how much of one key=value is shown. The longest names fit.
	maxItem = 320
	// maxLine is the length from which a PDU's further keys are only counted.
	maxLine = 8 << 10
)

// keyStream shows the text keys of one direction. A PDU may end in the middle of
// a key or a value, and only the whole item tells whether it is a secret.
type keyStream struct {
	mu   sync.Mutex
	item []byte // its beginning, up to one byte more than is shown
}

// show adds the items that end in data. With more, the next PDU continues the text.
func (k *keyStream) show(d *description, data []byte, more bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	skipped := 0
	for ended := true; ended; {
		var piece []byte
		piece, data, ended = bytes.Cut(data, []byte{0})
		k.item = append(k.item, piece[:min(len(piece), maxItem+1-len(k.item))]...)
		switch {
		case !ended && more, len(k.item) == 0:
			continue
		case d.Len() < maxLine:
			d.item(string(k.item))
		default:
			skipped++
		}
		k.item = k.item[:0]
	}
	if skipped > 0 {
		d.printf(" (and %d more keys)", skipped)
	}
}

func (d *description) item(item string) {
	key, value, ok := strings.Cut(item[:min(len(item), maxItem)], "=")
	switch {
	case !ok:
		d.WriteString(" (an item that is no key=value)")
	case isSecret(key):
		d.printf(" %s=(hidden)", word(key))
	case len(item) > maxItem:
		d.field(word(key), value+"...")
	default:
		d.field(word(key), value)
	}
}

// isSecret covers the challenge and the response, from which a weak secret can be
// guessed, however a peer may misspell their keys.
func isSecret(key string) bool {
	return strings.Contains(strings.ToUpper(key), "CHAP") && !slices.Contains([]string{"CHAP_A", "CHAP_I", "CHAP_N"}, key)
}
