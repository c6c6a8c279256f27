package attach

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
)

func TestAProcessThatCannotMendIsToBeRestarted(t *testing.T) {
	files := rundir.Files(filepath.Join(t.TempDir(), "0123456789abcdef"))
	holdLock(t, files)
	running := record.Record{Status: record.Status{Device: "/dev/nbd7", State: record.Running}}
	server, err := control.Serve(files, func(req control.Request) control.Reply {
		if req.Op == control.OpStatus {
			return control.Reply{Record: running}
		}
		return control.Reply{Failure: control.FailureOf(errors.New("no such operation"))}
	})
	if err != nil {
		t.Fatal(err)
	}
	_, err = Entry{running, files}.Mend(t.Context(), mend.Patch{})
	if err := server.StopListening(); err != nil {
		t.Error(err)
	}
	if server.Wait(); exit.CodeOf(err) != exit.Busy || !strings.Contains(err.Error(), "iserctl restart /dev/nbd7") {
		t.Errorf("got %v", err)
	}
}
