package daemon

import (
	"bytes"
	"context"
	"encoding/gob"
	"os"

	"github.com/iserctl/iserctl/internal/connect/option"
)

// A saved attachment's record can be edited, renamed or damaged while its disk is
// in use. So its process keeps the options that worked, for the next one to fall back on.

func (k *keeper) keepOptions(opts *option.Login) error {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(opts); err != nil {
		return err
	}
	return k.write(k.slot.optionsPath(), b.Bytes())
}

// Orphan returns the options of the saved attachment with that name, if its disk waits for a takeover.
func (d Dir) Orphan(ctx context.Context, name string) (opts option.Login, ok bool) {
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
