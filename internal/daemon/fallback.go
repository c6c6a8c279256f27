package daemon

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"os"
)

// A saved attachment's record can be edited, renamed or damaged while its disk is
// in use. So its process keeps the options that worked, for the next one to fall back on.

func (s slot) keepOptions(opts *Options) error {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(opts); err != nil {
		return err
	}
	draft := s.optionsPath() + draftSuffix
	if err := os.WriteFile(draft, b.Bytes(), 0o600); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	return os.Rename(draft, s.optionsPath())
}

// Orphan returns the options of the saved attachment with that name, if its disk waits for a takeover.
func (d Dir) Orphan(ctx context.Context, name string) (opts Options, ok bool) {
	slots, _ := d.slots()
	for _, s := range slots {
		if r, err := s.load(); err != nil || r.SavedAs != name {
			continue
		}
		if e, _ := s.inspect(ctx, listTimeout); e.State == Dead {
			kept, err := os.ReadFile(s.optionsPath())
			ok = err == nil && gob.NewDecoder(bytes.NewReader(kept)).Decode(&opts) == nil
			break
		}
	}
	return opts, ok
}
