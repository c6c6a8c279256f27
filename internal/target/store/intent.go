package store

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/iserctl/iserctl/pi"
)

// The layout of a slot of the intent file. Numbers are big-endian.
const (
	slotBlocks = 0 // 8 bytes; 0 if the slot is free
	slotLBA    = 8
	slotTuples = 16
	slotLen    = slotTuples + MaxTuples
	intentLen  = slots * slotLen

	zerosFlag = 1 << 63 // in slotBlocks
)

// intentFile holds the new tuples of the writes under way. A slot belongs to the
// holder of the range lock's slot of that number.
//
// It guards against the death of the process, not of the machine, and is never
// synced. A record that a power failure left stale or torn does no harm, since
// recovery takes a tuple only if it fits the block better than the stored one.
type intentFile struct{ mapping }

// createIntent replaces the file with an empty one. The zeros are written out so
// that a disk that fills up later cannot fault a store.
func createIntent(path string) (*intentFile, error) {
	f, err := createNew(path)
	if err != nil {
		return nil, err
	}
	// Page by page, or writeback would take a large folio for each small record.
	zeros := make([]byte, os.Getpagesize())
	for left := intentLen; left > 0; left -= len(zeros) {
		if _, err := f.Write(zeros[:min(left, len(zeros))]); err != nil {
			f.Close()
			return nil, err
		}
	}
	m, err := mapFile(f, intentLen)
	if err != nil {
		return nil, err
	}
	return &intentFile{m}, nil
}

func (f *intentFile) begin(slot int, r record) error {
	blocks := uint64(len(r.tuples) / pi.TupleLen)
	if r.zeros {
		blocks |= zerosFlag
	}
	return f.access(func(mem []byte) {
		s := mem[slot*slotLen:][:slotLen]
		binary.BigEndian.PutUint64(s[slotLBA:], r.lba)
		copy(s[slotTuples:], r.tuples)
		// This one store, the last, makes the record count.
		binary.BigEndian.PutUint64(s[slotBlocks:], blocks)
	})
}

func (f *intentFile) end(slot int) error {
	return f.access(func(mem []byte) { binary.BigEndian.PutUint64(mem[slot*slotLen+slotBlocks:], 0) })
}

// record is a write that has not finished.
type record struct {
	lba    uint64
	tuples []byte
	zeros  bool // the new data is all zeros
}

// parseIntent returns the records that lie within b and within a LUN of that
// many blocks. Dropping another can leave a block bad, but never wrong.
func parseIntent(b []byte, blocks uint64) []record {
	var records []record
	for ; len(b) >= slotTuples; b = b[min(slotLen, len(b)):] {
		word, lba := binary.BigEndian.Uint64(b[slotBlocks:]), binary.BigEndian.Uint64(b[slotLBA:])
		n := word &^ zerosFlag
		tuples := b[slotTuples:min(slotLen, len(b))]
		if n > 0 && n <= uint64(len(tuples)/pi.TupleLen) && lba < blocks && n <= blocks-lba {
			records = append(records, record{lba, tuples[:n*pi.TupleLen], word&zerosFlag != 0})
		}
	}
	return records
}

func readIntent(path string, blocks uint64) ([]record, error) {
	b, err := readHead(path, intentLen)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseIntent(b, blocks), err
}

// readHead returns up to limit bytes of a file.
func readHead(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}
