package rundir

import (
	"bytes"
	"encoding/gob"
	"os"

	"github.com/iserctl/iserctl/internal/connect/option"
)

// A saved attachment can be edited, renamed or damaged while its disk is
// in use. So its process keeps the options that worked, for the next one to fall back on.

// KeepOptions writes them.
func (k *Keeper) KeepOptions(opts *option.Login) error {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(opts); err != nil {
		return err
	}
	return k.write(k.files.optionsPath(), b.Bytes())
}

// KeptOptions returns what KeepOptions has written.
func (files Files) KeptOptions() (opts option.Login, err error) {
	kept, err := os.ReadFile(files.optionsPath())
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(kept)).Decode(&opts)
	}
	return opts, err
}
