package daemon

import (
	"strings"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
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
	ours := lun.Sessions{InitiatorName: opts.InitiatorName, ISID: isid, Queues: max(opts.Queues, 1)}
	others, _ := files.Dir().Records()
	for _, other := range others {
		u, urlErr := option.ParseURL(other.URL)
		theirs, isidErr := connect.ParseISID(other.ISID)
		if urlErr != nil || isidErr != nil || u.Key() == opts.URL.Key() || u.Portal != opts.URL.Portal || !strings.EqualFold(u.Target, opts.URL.Target) {
			continue
		}
		if ours.Overlaps(lun.Sessions{InitiatorName: other.InitiatorName, ISID: theirs, Queues: max(other.Queues, 1)}) {
			return exit.Errorf(exit.Busy, "--isid %x would end a session of %s, which has ISID %x; "+
				"give each LUN one that differs in the first 8 digits", isid, other.Name(), theirs)
		}
	}
	return nil
}
