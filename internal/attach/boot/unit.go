package boot

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
)

func unitOf(name string) string { return "iserctl@" + name + ".service" }

var unitsInstalled = sync.OnceValue(func() bool {
	if _, err := os.Stat("/run/systemd/system"); err != nil { // as sd_booted(3) does
		return false
	}
	state, err := exec.Command("systemctl", "show", "--value", "--property=LoadState", unitOf("any")).Output()
	return err == nil && string(bytes.TrimSpace(state)) == "loaded"
})

// hasUnits reports whether systemd looks after the site's saved attachments. The units know only root's folders.
func (s Site) hasUnits() bool {
	return os.Geteuid() == 0 && s.Runtime == rundir.System && s.Saved == saved.SystemDir && unitsInstalled()
}

func systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}

// startUnit returns once the unit's disk works, or its first try has failed.
func (s Site) startUnit(ctx context.Context, name string, u connect.URL) (record.Status, error) {
	unit, began := unitOf(name), time.Now()
	if err := systemctl(ctx, "start", unit); err != nil {
		code, reason := lastFailure(ctx, unit, began)
		if reason == "" {
			reason = err.Error()
		}
		return record.Status{}, exit.Errorf(code, `%s did not start: %s; "journalctl -u %[1]s" has its log`, unit, reason)
	}
	e, err := attach.Find(ctx, s.Runtime, u.String())
	if exit.CodeOf(err) == exit.NoSession { // the saved attachment was edited since the unit started
		e, err = attach.Find(ctx, s.Runtime, name)
	}
	return e.Status, err
}

// lastFailure reads from the journal how the unit's process last ended. The unit
// itself forgets that as soon as it starts the next.
func lastFailure(ctx context.Context, unit string, since time.Time) (code exit.Code, reason string) {
	_ = exec.CommandContext(ctx, "journalctl", "--sync").Run() // or else the reason may be missing
	last := func(field string, matches ...string) string {
		args := []string{"--quiet", "--output=cat", "--lines=1", "--output-fields=" + field, fmt.Sprint("--since=@", since.Unix())}
		out, _ := exec.CommandContext(ctx, "journalctl", append(args, matches...)...).Output()
		return strings.TrimSpace(string(out))
	}
	code = exit.Failure
	if n, _ := strconv.Atoi(last("EXIT_STATUS", "UNIT="+unit, "EXIT_CODE=exited")); n > 0 {
		code = exit.Code(n)
	}
	return code, strings.TrimPrefix(last("MESSAGE", "_SYSTEMD_UNIT="+unit), "iserctl: ")
}
