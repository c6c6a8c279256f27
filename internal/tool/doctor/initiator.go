package doctor

import (
	"context"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

const (
	initiatorFile = "/etc/iscsi/initiatorname.iscsi"
	// standInName lets other options be checked whatever is in that file. No login is made with it.
	standInName = connect.NamePrefix + "doctor"
)

// initiator is the name that a login would use.
type initiator struct {
	name     string
	given    bool
	warnings []string
	err      error // in initiatorFile
}

// findInitiator fails only if the given name is bad.
func findInitiator(given string) (initiator, error) {
	i := initiator{given: given != ""}
	if i.name, i.warnings, i.err = option.InitiatorName(given); i.given {
		return i, i.err
	}
	return i, nil
}

func (e *exam) initiatorName(context.Context) []Finding {
	i := e.name
	mend := func(f Finding) []Finding {
		if e.uid != 0 {
			return f.fix("Mend the line InitiatorName=", shell.Command("sudoedit", initiatorFile)).only()
		}
		return f.fix("Mend the line InitiatorName=", e.edit(initiatorFile)).only()
	}
	doubt := warning("%s", strings.Join(i.warnings, "; "))
	switch {
	case i.err != nil:
		return mend(failure(i.err))
	case i.warnings != nil && i.given:
		return doubt.only()
	case i.warnings != nil && unix.Access(e.path(initiatorFile), unix.R_OK) != nil:
		return doubt.fix("See the name that root would use", e.sudo("cat", initiatorFile)).only()
	case i.warnings != nil:
		return mend(doubt)
	case i.given:
		return ok("%s", i.name).only()
	case strings.HasPrefix(i.name, connect.NamePrefix):
		return ok("%s, made from this machine's identity", i.name).only()
	}
	return ok("%s, from %s", i.name, initiatorFile).only()
}
