package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"github.com/iserctl/iserctl/internal/target/vfs"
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
// It guards against the death of the process, not of the machine, and is synced
// only at a stop. A record that a power failure left stale or torn does no harm, since
// recovery takes a tuple only if it fits the block better than the stored one.
type intentFile struct {
	mapping
	staging [slots][slotTuples + maxStaged]byte
}

// maxStaged keeps a record inside the first page of its slot, where one system
// call stores it whole or not at all.
const maxStaged = 1024

// openIntent returns the file with every slot free.
func openIntent(fsys vfs.FS, path string) (*intentFile, error) {
	f, err := openFixed(fsys, path, allZeros[:intentLen])
	if err != nil {
		return nil, err
	}
	intent := &intentFile{mapping: mapping{file: f}}
	used, err := usedSlots(f)
	for i := 0; i < len(used) && err == nil; i++ {
		err = intent.end(used[i])
	}
	if err == nil && f.InMemory() {
		err = intent.remap(intentLen)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return intent, nil
}

// usedSlots returns the slots that are not free, of those that f has.
func usedSlots(f vfs.File) (used []int, err error) {
	word := make([]byte, slotLBA)
	for slot := range slots {
		if err := readAt(f, word, int64(slot*slotLen+slotBlocks)); errors.Is(err, errTruncated) {
			break
		} else if err != nil {
			return nil, err
		}
		if binary.BigEndian.Uint64(word) != 0 {
			used = append(used, slot)
		}
	}
	return used, nil
}

// begin stores the number of blocks last, since that makes the record count.
func (f *intentFile) begin(slot int, r record) error {
	blocks := uint64(len(r.tuples) / pi.TupleLen)
	if r.zeros {
		blocks |= zerosFlag
	}
	encode := func(s, tuples []byte) {
		binary.BigEndian.PutUint64(s[slotLBA:], r.lba)
		copy(s[slotTuples:], tuples)
		binary.BigEndian.PutUint64(s[slotBlocks:], blocks)
	}
	if f.mem != nil {
		return f.access(func(mem []byte) { encode(mem[slot*slotLen:], r.tuples) })
	}
	off, staged := int64(slot*slotLen), r.tuples
	if len(staged) > maxStaged {
		if err := writeAt(f.file, r.tuples, off+slotTuples); err != nil {
			return err
		}
		staged = nil
	}
	s := f.staging[slot][:slotTuples+len(staged)]
	encode(s, staged)
	return writeAt(f.file, s, off)
}

func (f *intentFile) end(slot int) error {
	if f.mem == nil {
		return writeAt(f.file, allZeros[:slotLBA], int64(slot*slotLen))
	}
	return f.access(func(mem []byte) { binary.BigEndian.PutUint64(mem[slot*slotLen+slotBlocks:], 0) })
}

// record is a write that has not finished.
type record struct {
	lba    uint64
	tuples []byte
	zeros  bool // the new data is all zeros
}

func (r record) extent() extent { return extent{r.lba, r.lba + uint64(len(r.tuples)/pi.TupleLen)} }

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

func readIntent(fsys vfs.FS, path string, blocks uint64) (records []record, err error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	used, err := usedSlots(f)
	for _, slot := range used {
		b := make([]byte, slotLen)
		n, err := transfer(f.Pread, b, int64(slot*slotLen))
		if err != nil && !errors.Is(err, errTruncated) {
			return nil, fileError("read", f, err)
		}
		records = append(records, parseIntent(b[:n], blocks)...)
	}
	return records, err
}
