package daemon

import (
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// identify returns the ISID for opts. A takeover keeps the ISID and the made-up
// initiator name that it finds, because the machine's identity may have changed,
// and both the fence and a reservation key hang on them.
func identify(files rundir.Files, opts *option.Login, predecessor *record.Record) ([6]byte, error) {
	if predecessor != nil && opts.HasName(predecessor.InitiatorName) {
		opts.InitiatorName = predecessor.InitiatorName
	}
	switch {
	case predecessor != nil && opts.ISID == predecessor.Settings.Text("isid"):
		return connect.ParseISID(predecessor.ISID)
	case opts.ISID == "":
		return connect.ISID(string(files.Dir()), opts.URL), nil
	}
	isid, err := connect.ParseISID(opts.ISID)
	if err == nil {
		err = checkISID(files, opts, isid)
	}
	return isid, err
}

// checkISID refuses an --isid with which two attachments would end each other's sessions.
func checkISID(files rundir.Files, opts *option.Login, isid [6]byte) error {
	ours, paths := opts.Sessions(isid), opts.Paths()
	others, _ := files.Dir().Records()
	for _, other := range others {
		theirs, routes := other.Sessions(), other.Routes()
		if routes != nil && routes[0].Key() != opts.URL.Key() && shareAPort(paths, routes) && ours.Overlaps(theirs) {
			return exit.Errorf(exit.Busy, "--isid %x would end a session of %s, which has ISID %x; "+
				"give each LUN one that differs in the first 8 digits", isid, other.Name(), theirs.ISID)
		}
	}
	return nil
}

// shareAPort reports whether two attachments reach one target at one portal.
func shareAPort(these, those []connect.URL) bool {
	return slices.ContainsFunc(these, func(a connect.URL) bool {
		return slices.ContainsFunc(those, func(b connect.URL) bool { return a.Portal == b.Portal && strings.EqualFold(a.Target, b.Target) })
	})
}
