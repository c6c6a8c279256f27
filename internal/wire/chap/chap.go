// Package chap holds what both ends of a CHAP login share (RFC 1994; RFC 7143,
// 9.2.1 and 12.1.3): the algorithms, challenges and responses, and the file of
// secrets. No error quotes a secret, or a value that derives from one.
package chap

import (
	"crypto"
	"crypto/fips140"
	_ "crypto/md5" // these four register their hashes
	"crypto/rand"
	_ "crypto/sha1"
	_ "crypto/sha256"
	_ "crypto/sha3"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Algorithm is a value of CHAP_A.
type Algorithm int

// The algorithms, by their IANA numbers.
const (
	MD5    Algorithm = 5
	SHA1   Algorithm = 6
	SHA256 Algorithm = 7
	SHA3   Algorithm = 8 // SHA3-256
)

var algorithms = map[Algorithm]struct {
	name string
	hash crypto.Hash
}{
	MD5:    {"md5", crypto.MD5},
	SHA1:   {"sha1", crypto.SHA1},
	SHA256: {"sha-256", crypto.SHA256},
	SHA3:   {"sha3-256", crypto.SHA3_256},
}

// Algorithms returns those that this process may use, strongest first.
func Algorithms() []Algorithm {
	if fips140.Enforced() {
		return []Algorithm{SHA3, SHA256}
	}
	return []Algorithm{SHA3, SHA256, SHA1, MD5}
}

// Choose returns the first algorithm of a CHAP_A list that is among allowed.
func Choose(list string, allowed []Algorithm) (Algorithm, bool) {
	for item := range strings.SplitSeq(list, ",") {
		if n, err := pdu.ParseNumber(item); err == nil && slices.Contains(allowed, Algorithm(n)) {
			return Algorithm(n), true
		}
	}
	return 0, false
}

// List returns the value of CHAP_A that names the given algorithms.
func List(list ...Algorithm) string {
	numbers := make([]string, len(list))
	for i, a := range list {
		numbers[i] = strconv.Itoa(int(a))
	}
	return strings.Join(numbers, ",")
}

// String returns the algorithm's name in a URL.
func (a Algorithm) String() string { return algorithms[a].name }

// Hash returns the algorithm's hash function.
func (a Algorithm) Hash() crypto.Hash { return algorithms[a].hash }

// Challenge is one side's demand for a proof.
type Challenge struct {
	Algorithm Algorithm
	ID        byte
	Value     []byte
}

// NewChallenge returns a random challenge as long as the algorithm's hash.
func NewChallenge(a Algorithm) Challenge {
	random := make([]byte, 1+a.Hash().Size())
	rand.Read(random)
	return Challenge{a, random[0], random[1:]}
}

// ParseChallenge reads CHAP_I and CHAP_C from the peer's text.
func ParseChallenge(a Algorithm, text pdu.Text) (Challenge, error) {
	number, _ := text.Get("CHAP_I")
	id, err := pdu.ParseNumber(number)
	if err != nil || id > math.MaxUint8 {
		return Challenge{}, errors.New("CHAP_I is not a number from 0 to 255")
	}
	value, err := binaryValue(text, "CHAP_C")
	return Challenge{a, byte(id), value}, err
}

// Text returns CHAP_I and CHAP_C.
func (c Challenge) Text() pdu.Text {
	return pdu.Text{{Key: "CHAP_I", Value: strconv.Itoa(int(c.ID))}, {Key: "CHAP_C", Value: encodeBinary(c.Value)}}
}

// Respond returns the proof that who knows its secret (RFC 1994, 4.1).
func (c Challenge) Respond(who Credentials) Response {
	h := c.Algorithm.Hash().New()
	h.Write([]byte{c.ID})
	h.Write([]byte(who.Secret.Reveal()))
	h.Write(c.Value)
	return Response{who.User, h.Sum(nil)}
}

// Verify reports whether r has the name of who, and proves its secret.
// Credentials without a secret verify nothing.
func (c Challenge) Verify(r Response, who Credentials) bool {
	return subtle.ConstantTimeCompare(r.Value, c.Respond(who).Value) == 1 && r.User == who.User && who.Secret.IsSet()
}

// Response answers a Challenge.
type Response struct {
	User  string
	Value []byte
}

// ParseResponse reads CHAP_N and CHAP_R from the peer's text.
func ParseResponse(text pdu.Text) (Response, error) {
	user, ok := text.Get("CHAP_N")
	if !ok {
		return Response{}, errors.New("CHAP_N is missing")
	}
	value, err := binaryValue(text, "CHAP_R")
	return Response{user, value}, err
}

// Text returns CHAP_N and CHAP_R.
func (r Response) Text() pdu.Text {
	return pdu.Text{{Key: "CHAP_N", Value: r.User}, {Key: "CHAP_R", Value: encodeBinary(r.Value)}}
}

// maxBinary is the size of the longest challenge or response (RFC 7143, 12.1.3).
const maxBinary = 1024

// encodeBinary uses hex, since not every peer reads base64.
func encodeBinary(b []byte) string { return "0x" + hex.EncodeToString(b) }

// binaryValue decodes the hex or base64 constant of key (RFC 7143, 6.1).
func binaryValue(text pdu.Text, key string) (b []byte, err error) {
	value, ok := text.Get(key)
	if !ok {
		return nil, fmt.Errorf("%s is missing", key)
	}
	cut := min(len(value), 2)
	switch digits := value[cut:]; value[:cut] {
	case "0x", "0X":
		b, err = hex.DecodeString(strings.Repeat("0", len(digits)%2) + digits)
	case "0b", "0B":
		b, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(digits, "="))
	}
	if err != nil || len(b) == 0 || len(b) > maxBinary {
		return nil, fmt.Errorf("%s is not 1 to %d bytes in 0x hex or 0b base64", key, maxBinary)
	}
	return b, nil
}
