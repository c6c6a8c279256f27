// Package size reads and prints byte counts such as 1GiB.
package size

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Bytes is a byte count. A *Bytes is a command-line flag.
type Bytes int64

const prefixes = "KMGTPE"

var spelling = regexp.MustCompile(`^(\d{1,20}(?:\.\d{1,20})?) ?(?:B|([` + prefixes + `])(IB|I|B)?)?$`)

// Set reads a size as truncate(1) does: K and KiB are 1024, and KB is 1000.
func (b *Bytes) Set(text string) error {
	m := spelling.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if m == nil {
		return errors.New("want a size such as 4096, 512MiB or 1.5GiB")
	}
	number, prefix, suffix := m[1], m[2], m[3]
	n, _ := new(big.Rat).SetString(number) // the pattern admits only decimals
	if prefix != "" {
		step := big.NewRat(1024, 1)
		if suffix == "B" {
			step = big.NewRat(1000, 1)
		}
		for range strings.Index(prefixes, prefix) + 1 {
			n.Mul(n, step)
		}
	}
	switch {
	case !n.IsInt():
		return errors.New("not a whole number of bytes")
	case !n.Num().IsInt64():
		return errors.New("the size must be below 8EiB")
	}
	*b = Bytes(n.Num().Int64())
	return nil
}

// String rounds to one decimal of the largest binary unit that fits.
func (b Bytes) String() string {
	n, unit := float64(b), "B"
	for i := 0; n >= 1024; i++ {
		n, unit = n/1024, prefixes[i:i+1]+"iB"
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0") + unit
}

// Type names the flag's value in a usage text.
func (*Bytes) Type() string { return "SIZE" }
