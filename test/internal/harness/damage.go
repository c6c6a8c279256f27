package harness

import (
	"bytes"
	"fmt"
	"syscall"

	"github.com/iserctl/iserctl/pi"
)

// A Damage is one way for a block to go bad.
type Damage struct {
	Name  string
	Field pi.Field // the check that catches it
	spoil func(b, other Block)
}

// Damages lists what the format's checks must catch. Type 3 has no reference tag to check.
func (f Format) Damages() []Damage {
	all := []Damage{
		{"data bit", pi.FieldGuard, func(b, _ Block) { b[len(b)/2] ^= 0x10 }},
		{"guard bit", pi.FieldGuard, func(b, _ Block) { b[len(b)-pi.TupleLen] ^= 0x01 }},
	}
	if f.PIType == 3 {
		return all
	}
	return append(all,
		Damage{"reference tag bit", pi.FieldRefTag, func(b, _ Block) { b[len(b)-2] ^= 0x40 }},
		Damage{"misplaced block", pi.FieldRefTag, func(b, other Block) { copy(b, other) }})
}

// Apply returns what becomes of a block of the target's LUN.
func (d Damage) Apply(g *Target, lba int64) Block {
	g.t.Helper()
	b := g.Stored(lba)
	d.spoil(b, g.Stored(lba+1))
	return b
}

// logFields returns what the log must say when it meets the bad block b at lba.
func (d Damage) logFields(lba int64, b Block) []string {
	expected, actual := fmt.Sprintf("0x%04x", pi.Guard(b.Data())), fmt.Sprintf("0x%04x", b.Tuple().Guard)
	if d.Field == pi.FieldRefTag {
		expected, actual = fmt.Sprintf("0x%08x", lba), fmt.Sprintf("0x%08x", b.Tuple().RefTag)
	}
	return []string{fmt.Sprint("lba=", lba), "field=" + d.Field.String(), "expected=" + expected, "actual=" + actual}
}

// A Filled is an attached LUN of our target, full of known data, on which to try damage.
type Filled struct {
	Target     *Target
	Attachment *Attachment
	Disk       *Disk
	Data       []byte
}

// FilledSize is large enough that one request takes several commands, and each command several FPDUs.
const FilledSize = 2 << 20

// Fill writes the first FilledSize bytes of an attached LUN.
func Fill(g *Target, a *Attachment) *Filled {
	g.t.Helper()
	f := &Filled{g, a, a.Open(), Random(1, FilledSize)}
	f.Disk.Write(0, f.Data)
	return f
}

// Victim returns the LBA for the nth damage. Each is another, so that an earlier log line cannot pass for
// a later one, and none starts a command, so that the log must count into the transfer to name it.
func (f *Filled) Victim(n int) int64 {
	return int64(FilledSize/f.Target.BlockSize)*5/8 + 7 + 3*int64(n)
}

// ExpectCaught checks that reads of the bad block b fail and are reported, and that no other read does.
func (f *Filled) ExpectCaught(d Damage, lba int64, b Block) {
	t := f.Target.t
	t.Helper()
	size := f.Target.BlockSize
	off := lba * int64(size)
	before := f.Attachment.Stats().PIErrors

	f.Disk.ExpectError(syscall.EIO, 0, len(f.Data))
	f.Attachment.AwaitLog(d.logFields(lba, b)...)
	f.Disk.ExpectError(syscall.EIO, off, size)
	f.Disk.Expect(0, f.Data[:off])
	f.Disk.Expect(off+int64(size), f.Data[off+int64(size):])

	if n := f.Attachment.Stats().PIErrors - before; n != 2 {
		t.Errorf("pi_errors rose by %d over two refused reads", n)
	}
}

// CheckStoredDamage tries each damage on the target's files, and heals it by writing the block again.
func (f *Filled) CheckStoredDamage() {
	f.Target.t.Helper()
	for i, d := range f.Target.Damages() {
		f.Target.t.Log("damage:", d.Name)
		lba := f.Victim(i)
		bad := d.Apply(f.Target, lba)
		f.Target.Store(lba, bad)
		f.ExpectCaught(d, lba, bad)

		off := lba * int64(f.Target.BlockSize)
		fresh := bytes.Repeat([]byte{byte(i + 1)}, f.Target.BlockSize)
		copy(f.Data[off:], fresh)
		f.Disk.Write(off, fresh)
		f.Disk.Expect(0, f.Data)
	}
}
