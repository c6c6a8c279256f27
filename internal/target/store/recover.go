package store

import (
	"bytes"

	"github.com/iserctl/iserctl/pi"
)

// replay settles the writes that the intent file lists, and makes the outcome
// durable. It can be killed and run again.
func (l *LUN) replay(intentPath string) error {
	records, err := readIntent(l.fs, intentPath, l.Blocks())
	if err != nil || len(records) == 0 {
		return err
	}
	for _, r := range records {
		n, err := l.settle(r)
		if l.repaired += n; err != nil {
			return err
		}
	}
	return l.Sync()
}

// settle gives each block of r the tuple, stored or intended, that fits it better.
func (l *LUN) settle(r record) (replaced int, err error) {
	data, stored := make([]byte, l.blockSize), make([]byte, pi.TupleLen)
	for i := range len(r.tuples) / pi.TupleLen {
		lba, intended := r.lba+uint64(i), r.tuples[i*pi.TupleLen:][:pi.TupleLen]
		if err := l.read(lba, data, stored); err != nil {
			return replaced, err
		}
		// The tuple of an unmapped block fits any data, and would hide old damage.
		untouched := r.zeros && !bytes.Equal(data, allZeros[:len(data)])
		if untouched || l.fit(lba, data, intended) <= l.fit(lba, data, stored) {
			continue
		}
		if err := l.tuples.write(lba, intended); err != nil {
			return replaced, err
		}
		replaced++
	}
	return replaced, nil
}

// fit ranks a tuple for a block: 2 if it proves the data, 1 if it only turns the
// checks off, 0 if it fails. So a fresh block that got its data gets protection
// too, and no tuple is ever made up for data that fits neither.
func (l *LUN) fit(lba uint64, data, tuple []byte) int {
	p := pi.Params{Type: l.piType, BlockSize: l.blockSize, RefTag: uint32(lba), Check: pi.FieldGuard}
	if l.piType == pi.Type1 {
		p.Check |= pi.FieldRefTag
	}
	r := pi.Verify(p, data, tuple)
	return 2*r.Verified + r.Escaped
}
