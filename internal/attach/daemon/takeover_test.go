package daemon

import (
	"fmt"
	"io"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func newAttachment(t *testing.T, predecessor *record.Record) *attachment {
	s := newFiles(t)
	l, err := s.TryLock()
	must(t, err)
	t.Cleanup(func() { must(t, l.Release()) })
	return &attachment{
		files: s, keeper: rundir.NewKeeper(s, l), log: logging.New(io.Discard, logging.Text), resizer: newResizer(),
		record: record.Record{Version: record.Version}, predecessor: predecessor,
	}
}

func optionsOf(t *testing.T, r record.Record) option.Login {
	u, err := connect.ParseURL(r.URL)
	must(t, err)
	return option.Login{Options: connect.Options{URL: u, InitiatorName: r.InitiatorName}}
}

// The kept record is from another machine, as one is after a change of the host name or the machine id.
func TestTakeoverKeepsTheRecordedISIDAndMadeUpName(t *testing.T) {
	r := keptRecord(t)
	r.InitiatorName = connect.NamePrefix + "0000000000000001"
	for _, madeUp := range []bool{true, false} {
		opts := optionsOf(t, r)
		opts.InitiatorName, opts.MadeUpName = connect.NamePrefix+"0000000000000002", madeUp
		isid, err := identify(newFiles(t), &opts, &r)
		if must(t, err); fmt.Sprintf("%x", isid) != r.ISID || (opts.InitiatorName == r.InitiatorName) != madeUp {
			t.Errorf("made up %v: it logs in as %s with ISID %x", madeUp, opts.InitiatorName, isid)
		}
	}
}

func TestISIDThatAnotherLUNsQueueHasIsRefused(t *testing.T) {
	s, r := newFiles(t), keptRecord(t) // it has 80a1b2c3d4e5 and ...e4
	must(t, s.Save(r))
	for _, tc := range []struct {
		isid    string
		queues  int
		refused bool
	}{{"80a1b2c3d4e5", 1, true}, {"80a1b2c3d4e4", 1, true}, {"80a1b2c3d4e6", 2, false}, {"80a1b2c3d4e6", 3, true}, {"80a1b2c4d4e5", 16, false}} {
		opts := optionsOf(t, r)
		opts.URL.LUN, opts.ISID, opts.Queues = 1, tc.isid, tc.queues
		if _, err := identify(s, &opts, nil); (exit.CodeOf(err) == exit.Busy) != tc.refused {
			t.Errorf("%+v: got %v", tc, err)
		}
	}
}

func TestRecordHasALossUntilAClientHasHeardOfIt(t *testing.T) {
	lost, heard := lun.Info{WritesLost: true, Portal: "p"}, lun.Info{Portal: "p"}
	want := func(a *attachment, when string, lost bool) {
		t.Helper()
		if r, err := a.files.Load(); err != nil || r.WritesLost != lost {
			t.Errorf("%s, writes_lost is %v: %v", when, r.WritesLost, err)
		}
	}
	a := newAttachment(t, nil)
	a.onChange(lost)
	want(a, "after a loss", true)
	a.onChange(heard)
	want(a, "after a failed flush", false)
	a.onChange(lost)
	a.record.State = record.Stopping
	a.onChange(heard)
	want(a, "after the last flush", true)

	a = newAttachment(t, &record.Record{Version: record.Version})
	a.onChange(lun.Info{WritesLost: true})
	a.onChange(lost)
	a.onChange(heard)
	want(a, "after a takeover that failed", true)
}
