package saved

import (
	"slices"
	"sync"

	"github.com/iserctl/iserctl/internal/connect"
)

// Index reads a folder once, when it is first asked, so that a command for many LUNs does not read
// every file for each. It sees no later change but those of its own Put. Goroutines may share it.
type Index struct {
	dir Dir

	mu       sync.Mutex
	byLUN    map[string][]Attachment // by the URL's Key; nil until the folder is read
	kept     []Attachment
	problems []error
}

// Index returns a new one for d.
func (d Dir) Index() *Index { return &Index{dir: d} }

// lock takes x.mu, and has the folder read.
func (x *Index) lock() {
	x.mu.Lock()
	if x.byLUN != nil {
		return
	}
	x.byLUN = map[string][]Attachment{}
	x.kept, x.problems = x.dir.List()
	for _, r := range x.kept {
		key := r.Options.URL.Key()
		x.byLUN[key] = append(x.byLUN[key], r)
	}
}

// List is Dir.List as of the first question.
func (x *Index) List() (kept []Attachment, problems []error) {
	x.lock()
	defer x.mu.Unlock()
	return slices.Clone(x.kept), slices.Clone(x.problems)
}

// Find returns the saved attachments of the LUN at u. Only a copy made by hand makes that more than one.
func (x *Index) Find(u connect.URL) []Attachment {
	x.lock()
	defer x.mu.Unlock()
	return slices.Clone(x.byLUN[u.Key()])
}

// Put saves r, in place of any saved attachment of the same LUN, and returns its name.
// After a crash the file is whole, with either the old content or the new.
func (x *Index) Put(r Attachment) (name string, err error) {
	same := x.Find(r.Options.URL)
	if len(same) > 0 {
		r.Name, same = same[0].Name, same[1:]
	} else if r.Name, err = x.dir.freeName(r.Options.URL); err != nil {
		return "", err
	}
	if err := x.dir.write(r); err != nil {
		return "", err
	}
	x.lock()
	defer x.mu.Unlock()
	x.byLUN[r.Options.URL.Key()] = append([]Attachment{r}, same...)
	return r.Name, nil
}
