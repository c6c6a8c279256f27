package rundir

import (
	"bytes"
	"encoding/gob"
	"os"
	"path/filepath"
	"strings"

	"github.com/iserctl/iserctl/internal/connect/option"
)

// A saved attachment can be edited, renamed or damaged while its disk is
// in use. So its process keeps the options that worked, for the next one to fall back on.
// An empty file beside them has the saved name in its own, so that the next one need
// not read every record to find them.

const optionsSuffix, tagSuffix = ".options", ".saved"

func (files Files) tagPath(name string) string { return string(files) + "." + name + tagSuffix }

// KeepOptions writes them.
func (k *Keeper) KeepOptions(opts *option.Login) error {
	var b bytes.Buffer
	if err := gob.NewEncoder(&b).Encode(opts); err != nil {
		return err
	}
	if last, err := k.files.KeptOptions(); err == nil && last.SavedAs != opts.SavedAs {
		_ = os.Remove(k.files.tagPath(last.SavedAs)) // one that stays only costs a look at the record
	}
	_ = k.write(k.files.tagPath(opts.SavedAs), nil) // and so does one that is missing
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

// MayServe returns the attachments that may have kept the options of that saved name. Their records tell.
func (d Dir) MayServe(name string) (candidates []Files) {
	d, err := d.Resolve()
	if err != nil {
		return nil
	}
	tagged, ours := map[string]bool{}, map[string]bool{}
	var keeping []string
	for _, file := range namesIn(string(d)) {
		id, rest, _ := strings.Cut(file, ".")
		if tag, ok := strings.CutSuffix(rest, tagSuffix); ok {
			tagged[id], ours[id] = true, ours[id] || tag == name
		} else if file[len(id):] == optionsSuffix {
			keeping = append(keeping, id)
		}
	}
	for _, id := range keeping {
		if ours[id] || !tagged[id] { // an older version wrote no tag
			candidates = append(candidates, Files(filepath.Join(string(d), id)))
		}
	}
	return candidates
}

// namesIn is for what each login does, and so spares the sorting of os.ReadDir.
// What cannot be read could not be written either.
func namesIn(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(-1)
	return names
}
