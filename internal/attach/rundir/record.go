package rundir

import (
	"fmt"
	"iter"
	"os"
	"slices"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/udev"
)

// Save replaces the record of an attachment that has no process.
func (files Files) Save(r record.Record) error { return replaceFile(files.recordPath(), r.Encode()) }

// Load reads the record.
func (files Files) Load() (record.Record, error) {
	text, err := os.ReadFile(files.recordPath())
	if err != nil {
		return record.Record{}, err
	}
	r, err := record.Parse(text)
	if err != nil {
		return record.Record{}, fmt.Errorf("%s: %w", files.recordPath(), err)
	}
	return r, nil
}

// Records yields each attachment whose record can be read. It waits for no process,
// and is safe in one that serves a disk.
func (d Dir) Records() (iter.Seq2[Files, record.Record], error) { return d.recordsWith("") }

// recordsWith is Records, but unless id is empty it reads only the record of the attachment with that ID.
func (d Dir) recordsWith(id string) (iter.Seq2[Files, record.Record], error) {
	all, err := d.All()
	all = slices.DeleteFunc(all, func(files Files) bool { return id != "" && files.ID() != id })
	return func(yield func(Files, record.Record) bool) {
		for _, files := range all {
			if r, err := files.Load(); err == nil && !yield(files, r) {
				return
			}
		}
	}, err
}

// NamesOf returns the stable names of a kernel device. It asks no process, so a
// disk keeps its names while it waits for a takeover.
func (d Dir) NamesOf(device string) (udev.Names, error) {
	records, err := d.recordsWith(frontend.ShownID(device)) // udev asks for every event of every disk
	if err != nil {
		return udev.Names{}, err
	}
	for files, r := range records {
		// A device that was disconnected shows its identifier until its last close.
		if d, ok := r.Frontend.Device(); ok && r.Device == device && d.HasID(device, files.ID()) {
			return r.Names()
		}
	}
	return udev.Names{}, exit.Errorf(exit.NoSession, "%s is not attached", device)
}
