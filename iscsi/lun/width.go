package lun

import (
	"fmt"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// cdbWidth learns whether a LUN lacks READ(16) and WRITE(16). Some that have READ
// CAPACITY(16) do, and say so with the sense that any bad field gets. So a refusal
// proves nothing until the same command has passed in 10 bytes.
type cdbWidth struct {
	short atomic.Bool // every command that fits has 10 bytes
	// The 16-byte form has worked, so a refusal of it has another cause.
	read16, write16 atomic.Bool
}

func newCDBWidth(f *findings) *cdbWidth {
	w := new(cdbWidth)
	w.short.Store(f.only10)
	w.read16.Store(f.read16)
	return w
}

// passed takes in a command that succeeded.
func (w *cdbWidth) passed(t *iscsi.Task) {
	switch t.CDB.Opcode() {
	case scsi.OpRead16:
		setOnce(&w.read16)
	case scsi.OpWrite16:
		setOnce(&w.write16)
	case scsi.OpRead10, scsi.OpWrite10:
		setOnce(&w.short)
	}
}

// setOnce spares the queues a cache line that each of them writes.
func setOnce(b *atomic.Bool) {
	if !b.Load() {
		b.Store(true)
	}
}

// shorten gives a refused command its 10-byte form, if that is worth a try.
func (w *cdbWidth) shorten(t *iscsi.Task) bool {
	if !w.inDoubt(t) {
		return false
	}
	rw, _ := t.CDB.RW()
	cdb, fits := rw.CDB10()
	if fits {
		t.CDB = cdb
	}
	return fits
}

// inDoubt reports whether t is a 16-byte READ or WRITE, and none like it has worked yet.
func (w *cdbWidth) inDoubt(t *iscsi.Task) bool {
	op := t.CDB.Opcode()
	return op == scsi.OpRead16 && !w.read16.Load() || op == scsi.OpWrite16 && !w.write16.Load()
}

// advise adds to the error of t that it lies beyond what the LUN's commands can address.
func (w *cdbWidth) advise(t *iscsi.Task, err error) error {
	if w.short.Load() && w.inDoubt(t) && reactionTo(err).has(tryShortCDB) {
		return fmt.Errorf("%w; the LUN takes only 10-byte commands, which reach its first 2^32 blocks, so make it smaller or give it larger blocks", err)
	}
	return err
}
