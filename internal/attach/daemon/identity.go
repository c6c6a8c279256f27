package daemon

import (
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// identify returns the ISID for opts. A takeover keeps the ISID and the made-up
// initiator name that it finds, because the machine's identity may have changed,
// and both the fence and a reservation key hang on them.
func (s slot) identify(opts *option.Login, heritage *record) ([6]byte, error) {
	if heritage != nil && opts.HasName(heritage.InitiatorName) {
		opts.InitiatorName = heritage.InitiatorName
	}
	switch {
	case heritage != nil && opts.ISID == heritage.Settings.Text("isid"):
		return connect.ParseISID(heritage.ISID)
	case opts.ISID == "":
		return connect.ISID(s.dir(), opts.URL), nil
	}
	isid, err := connect.ParseISID(opts.ISID)
	if err == nil {
		err = s.checkISID(opts, isid)
	}
	return isid, err
}

// checkISID refuses an --isid with which two attachments would end each other's sessions.
func (s slot) checkISID(opts *option.Login, isid [6]byte) error {
	for _, other := range Dir(s.dir()).Recorded() {
		u, urlErr := option.ParseURL(other.URL)
		theirs, isidErr := connect.ParseISID(other.ISID)
		if urlErr != nil || isidErr != nil || u.Key() == opts.URL.Key() || u.Portal != opts.URL.Portal ||
			!strings.EqualFold(u.Target, opts.URL.Target) || !strings.EqualFold(other.InitiatorName, opts.InitiatorName) {
			continue
		}
		for queue := range max(opts.Queues, 1) {
			if [5]byte(isid[:]) == [5]byte(theirs[:]) && int(isid[5]^byte(queue)^theirs[5]) < max(other.Queues, 1) {
				return exit.With(exit.Busy, fmt.Errorf("--isid %x would end a session of %s, which has ISID %x; "+
					"give each LUN one that differs in the first 8 digits", isid, other.Name(), theirs))
			}
		}
	}
	return nil
}
