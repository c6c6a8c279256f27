package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// The layout of an entry of the intent file. Numbers are big-endian.
const (
	intentBlocks   = 0 // 8 bytes; 0 if the entry is free
	intentLBA      = 8
	intentTuples   = 16
	intentEntryLen = intentTuples + MaxTuples
	intentFileLen  = slots * intentEntryLen

	zerosFlag = 1 << 63 // in intentBlocks
)

// intentFile holds the new tuples of the writes under way. It has one entry for
// each slot of the range lock, which belongs to the holder of that slot.
//
// It guards against the death of the process, not of the machine, and is synced
// only at a stop. An entry that a power failure left stale or torn does no harm, since
// recovery takes a tuple only if it fits the block better than the stored one.
type intentFile struct {
	mapping
	staging [slots][intentTuples + maxStaged]byte
}

// maxStaged keeps what is written of an entry inside its first page, where one
// system call stores it whole or not at all.
const maxStaged = 1024

// openIntent returns the file with every entry free.
func openIntent(fsys vfs.FS, path string) (*intentFile, error) {
	f, err := openFixed(fsys, path, allZeros[:intentFileLen])
	if err != nil {
		return nil, err
	}
	intent := &intentFile{mapping: mapping{file: f}}
	used, err := usedEntries(f)
	for i := 0; i < len(used) && err == nil; i++ {
		err = intent.end(used[i])
	}
	if err == nil && f.InMemory() {
		err = intent.remap(intentFileLen)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return intent, nil
}

// usedEntries returns the slots whose entries are not free, of those that f has.
func usedEntries(f vfs.File) (used []int, err error) {
	word := make([]byte, intentLBA)
	for slot := range slots {
		if err := readAt(f, word, int64(slot*intentEntryLen+intentBlocks)); errors.Is(err, errTruncated) {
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

// begin stores the number of blocks last, since that makes the entry count.
func (f *intentFile) begin(slot int, r intentEntry) error {
	blocks := uint64(len(r.tuples) / pi.TupleLen)
	if r.zeros {
		blocks |= zerosFlag
	}
	encode := func(s, tuples []byte) {
		binary.BigEndian.PutUint64(s[intentLBA:], r.lba)
		copy(s[intentTuples:], tuples)
		binary.BigEndian.PutUint64(s[intentBlocks:], blocks)
	}
	if f.mem != nil {
		return f.access(func(mem []byte) { encode(mem[slot*intentEntryLen:], r.tuples) })
	}
	off, staged := int64(slot*intentEntryLen), r.tuples
	if len(staged) > maxStaged {
		if err := writeAt(f.file, r.tuples, off+intentTuples); err != nil {
			return err
		}
		staged = nil
	}
	s := f.staging[slot][:intentTuples+len(staged)]
	encode(s, staged)
	return writeAt(f.file, s, off)
}

func (f *intentFile) end(slot int) error {
	if f.mem == nil {
		return writeAt(f.file, allZeros[:intentLBA], int64(slot*intentEntryLen))
	}
	return f.access(func(mem []byte) { binary.BigEndian.PutUint64(mem[slot*intentEntryLen+intentBlocks:], 0) })
}

// intentEntry is a write that has not finished.
type intentEntry struct {
	lba    uint64
	tuples []byte
	zeros  bool // the new data is all zeros
}

func (e intentEntry) extent() extent {
	return extent{e.lba, e.lba + uint64(len(e.tuples)/pi.TupleLen)}
}

// parseIntent returns the entries that lie within b and within a LUN of that
// many blocks. Dropping another can leave a block bad, but never wrong.
func parseIntent(b []byte, blocks uint64) []intentEntry {
	var entries []intentEntry
	for ; len(b) >= intentTuples; b = b[min(intentEntryLen, len(b)):] {
		word, lba := binary.BigEndian.Uint64(b[intentBlocks:]), binary.BigEndian.Uint64(b[intentLBA:])
		n := word &^ zerosFlag
		tuples := b[intentTuples:min(intentEntryLen, len(b))]
		if n > 0 && n <= uint64(len(tuples)/pi.TupleLen) && lba < blocks && n <= blocks-lba {
			entries = append(entries, intentEntry{lba, tuples[:n*pi.TupleLen], word&zerosFlag != 0})
		}
	}
	return entries
}

func readIntent(fsys vfs.FS, path string, blocks uint64) (entries []intentEntry, err error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	used, err := usedEntries(f)
	for _, slot := range used {
		b := make([]byte, intentEntryLen)
		n, err := transfer(f.Pread, b, int64(slot*intentEntryLen))
		if err != nil && !errors.Is(err, errTruncated) {
			return nil, fileError("read", f, err)
		}
		entries = append(entries, parseIntent(b[:n], blocks)...)
	}
	return entries, err
}
