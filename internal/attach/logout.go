package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/holder"
)

// A forced logout takes each of these steps at most once, and so ends within 5 s.
const (
	forceSyncTimeout = 500 * time.Millisecond
	forceAskTimeout  = control.ForceTimeout + time.Second
	exitTimeout      = time.Second
)

// Logout drains and flushes the attachments side by side, and returns once their
// processes and files are gone. It refuses a device that is mounted or held.
//
// With force it refuses nothing and waits for nobody. What would have been an
// error then comes back in warnings. detached has those that are gone, even if with an error.
func Logout(ctx context.Context, entries []Entry, force bool) (detached []Entry, warnings, err error) {
	warns, errs := make([]error, len(entries)), make([]error, len(entries))
	gone := make([]bool, len(entries))
	paced(len(entries), logoutsAtOnce, ListTimeout, func(i int) {
		e := entries[i]
		if force {
			warns[i], errs[i] = e.forceLogout(ctx)
		} else {
			errs[i] = e.logout(ctx)
		}
		_, err := e.files.Load()
		if gone[i] = errs[i] == nil || errors.Is(err, os.ErrNotExist); gone[i] {
			e.DropLinks()
		}
	})
	for i, e := range entries {
		if gone[i] {
			detached = append(detached, e)
		}
	}
	return detached, errors.Join(warns...), errors.Join(errs...)
}

func (e Entry) logout(ctx context.Context) error {
	// Ask first: a stopped process would carry out a logout whenever it woke up.
	switch e, _ = Inspect(ctx, e.files, control.AskTimeout); {
	case e.State == "" || e.State == record.Dead:
		err := e.files.CleanUp(ctx, false)
		if uses := e.uses(err); uses != "" {
			err = fmt.Errorf("%w; %s", err, uses)
		}
		return cmp.Or(err, e.unheardLoss())
	case !e.answered():
		return e.Unreachable(e.State)
	}
	// To end a takeover and only then find the device in use would leave that without a process.
	takeover := e.State == record.Starting && e.Device != ""
	if device, ok := e.Frontend.Device(); ok && (takeover || e.State.Serves()) {
		// The claim keeps the device from being mounted until it is gone.
		claim, err := device.Claim(e.Device)
		if uses := e.uses(err); uses != "" {
			return exit.Errorf(exit.Busy, "%s is in use: %s; unmount it or stop what holds it, or use --force", e.Device, uses)
		} else if err != nil {
			return fmt.Errorf("%w, or use --force", err)
		}
		defer claim.Close()
		switch e.State {
		case record.Starting:
			_ = claim.Close() // CleanUp claims it again
		case record.Running:
			err = claim.Sync()
		case record.Recovering:
			err = frontend.WriteBack(claim)
		}
		if err != nil {
			return exit.Errorf(exit.Transport, "%w; it stays attached, and --force detaches it without the flush", err)
		}
	}
	outcome, err := e.askToEnd(ctx, control.DrainTimeout+control.AskTimeout, false)
	if err != nil {
		return exit.Errorf(exit.NoDaemon, "the process of %s did not finish the logout: %w; use --force", e.Name(), err)
	}
	return outcome
}

// uses names what holds the attachment's device, if err says that it is busy.
func (e Entry) uses(err error) string {
	if exit.CodeOf(err) != exit.Busy || !e.Frontend.IsDevice() || e.Device == "" {
		return ""
	}
	server, _ := e.files.Holder()
	return strings.Join(holder.Of("/", e.Device, os.Getpid(), server), ", ")
}

func (e Entry) forceLogout(ctx context.Context) (warning, err error) {
	if e.State == record.Running && e.Frontend.IsDevice() {
		ctx, cancel := context.WithTimeoutCause(ctx, forceSyncTimeout, fmt.Errorf("the flush took more than %v", forceSyncTimeout))
		defer cancel()
		if err := frontend.Sync(ctx, e.Device); err != nil {
			warning = fmt.Errorf("%s was not flushed: %w", e.Device, err)
		}
	}
	if e.State != record.Stopped {
		if outcome, err := e.askToEnd(ctx, forceAskTimeout, true); err == nil && exit.CodeOf(outcome) != exit.Busy {
			return errors.Join(warning, outcome), nil
		}
	}
	// The id comes from the lock, not the record, so it is no stranger's.
	if pid, _ := e.files.Holder(); pid > 0 {
		if err := unix.Kill(pid, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
			return warning, fmt.Errorf("kill process %d of %s: %w", pid, e.Name(), err)
		}
		warning = fmt.Errorf("process %d of %s did not answer and was killed; its last writes may not be durable", pid, e.Name())
		// A thread that waits for the device dies only with the device.
		if r, _ := e.files.Load(); r.Frontend == "" || r.Frontend.IsDevice() {
			err = e.files.RemoveExport(ctx, r, true)
		}
		poll.Until(ctx, exitTimeout, func() bool {
			_, held := e.files.Holder()
			return !held
		})
	}
	return errors.Join(warning, e.unheardLoss()), errors.Join(err, e.files.CleanUp(ctx, true))
}

// unheardLoss reports lost writes in a record that goes without its process.
func (e Entry) unheardLoss() error {
	if !e.WritesLost {
		return nil
	}
	return exit.Errorf(exit.Transport, "%s is detached, but the target has lost writes that were not flushed, and its users may not have heard of that", e.Name())
}

// askToEnd returns the outcome of the logout, or an error if the process did not answer.
func (e Entry) askToEnd(ctx context.Context, limit time.Duration, force bool) (outcome, err error) {
	pid, _ := e.files.Holder()
	r, err := control.Call(ctx, e.files, limit, control.Request{Op: control.OpLogout, Force: force})
	if err != nil {
		return nil, err
	}
	awaitExit(ctx, pid, exitTimeout)
	if outcome = r.Failure.Err(); outcome == nil && e.State == record.Starting {
		outcome = e.files.CleanUp(ctx, force) // a takeover that gives up leaves what it found
	}
	return outcome, nil
}
