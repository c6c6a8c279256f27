package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
)

// listedSaved is an element of what list --saved --json prints. Scripts rely on it.
type listedSaved struct {
	Name    string `json:"name"`
	URL     string `json:"url"`
	Startup string `json:"startup"`
	File    string `json:"file"`
	// State is the attachment's, or "detached".
	State  record.State `json:"state"`
	Device string       `json:"device,omitzero"`
}

func listSaved(attached []attach.Entry, asJSON bool) error {
	dir, err := saved.DefaultDir()
	if err != nil {
		return err
	}
	kept, problems := dir.List()
	list := make([]listedSaved, len(kept))
	rows := [][]any{{"NAME", "STARTUP", "STATE", "DEVICE", "URL"}}
	attachmentOf := attach.ByLUN(attached)
	for i, r := range kept {
		l := listedSaved{Name: r.Name, URL: r.Options.URL.String(), Startup: r.Startup(), File: dir.Path(r.Name), State: "detached"}
		if e, ok := attachmentOf(r.Options.URL); ok {
			l.State, l.Device = e.State, e.Device
		}
		if r.Problem != nil {
			problems = append(problems, r.Problem)
		} else if err := r.Options.CheckTogether(); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", l.File, err))
		}
		list[i], rows = l, append(rows, []any{l.Name, l.Startup, l.State, cmp.Or(l.Device, "-"), l.URL})
	}
	switch {
	case asJSON:
		err = printJSON(list)
	case len(list) > 0:
		err = printFitted(rows, 2)
	case len(problems) == 0:
		err = exit.Errorf(exit.NothingHere, "nothing is saved in %s", dir)
	}
	return errors.Join(err, summarize(problems))
}
