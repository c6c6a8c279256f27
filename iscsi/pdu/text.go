package pdu

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Answers that any key may get (RFC 7143, 6.2).
const (
	Reject        = "Reject"
	Irrelevant    = "Irrelevant"
	NotUnderstood = "NotUnderstood"
)

// maxKeyLen is the limit of RFC 7143, 6.1.
const maxKeyLen = 63

// Pair is one key=value of a login or text PDU.
type Pair struct{ Key, Value string }

// Text is a list of pairs in wire order. A key may repeat, as in a SendTargets
// reply. Keys are printable ASCII; values are whatever the peer sent.
type Text []Pair

// ParseText decodes the joined data segments of one request or response.
func ParseText(b []byte) (Text, error) {
	var t Text
	for item := range bytes.SplitSeq(b, []byte{0}) {
		if len(item) == 0 {
			continue // some peers count their padding as data
		}
		// The item stays out of the errors: it may be a secret.
		key, value, ok := strings.Cut(string(item), "=")
		if !ok {
			return nil, errors.New("a text item has no '='")
		}
		if key == "" || len(key) > maxKeyLen || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("a text key is not 1 to %d printable characters", maxKeyLen)
		}
		t = append(t, Pair{key, value})
	}
	return t, nil
}

// Add appends a pair.
func (t *Text) Add(key, value string) { *t = append(*t, Pair{key, value}) }

// Get returns the first value of key.
func (t Text) Get(key string) (value string, ok bool) {
	for _, p := range t {
		if p.Key == key {
			return p.Value, true
		}
	}
	return "", false
}

// Bytes returns the wire form. No key or value may hold a zero byte.
func (t Text) Bytes() []byte {
	var b []byte
	for _, p := range t {
		b = fmt.Appendf(b, "%s=%s\x00", p.Key, p.Value)
	}
	return b
}

// ParseNumber decodes a decimal or 0x hexadecimal value (RFC 7143, 6.1).
func ParseNumber(value string) (int, error) {
	digits, base := value, 10
	if len(value) > 2 && strings.EqualFold(value[:2], "0x") {
		digits, base = value[2:], 16
	}
	n, err := strconv.ParseUint(digits, base, 31)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a number below 2^31", value)
	}
	return int(n), nil
}
