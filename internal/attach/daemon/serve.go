package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/threads"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// attachment is one LUN and its export. The goroutine in Serve owns it; the
// control socket's goroutines and the resizer's use only ending and resizer, the
// fields under mu, and what was set before the record said Running.
type attachment struct {
	files   rundir.Files
	keeper  *rundir.Keeper
	log     *logrus.Logger
	ending  *ending
	resizer resizer
	export  frontend.Export
	// predecessor is the record of the process that this one takes over from, or nil.
	predecessor *record.Record
	// replaced is that of a dead process whose socket had other options, or nil.
	replaced     *record.Record
	sessionsPath string // of the session file, once it is written

	saving   sync.Mutex // keeps the saves of the record in order
	mu       sync.Mutex
	tookOver bool // the record is no longer the predecessor's, whose WriteState is under mu too
	record   record.Record
	disk     *lun.Disk
}

// Serve attaches a LUN in this process and calls ready once the disk works. It
// returns after a logout, or when ctx has ended and the disk is drained and
// flushed. If the LUN is attached already, it returns right after ready.
// console, if not nil, gets a copy of the log.
func Serve(ctx context.Context, dir rundir.Dir, opts option.Login, console io.Writer, ready func(record.Status) error) error {
	return serve(ctx, dir, opts, console, false, ready)
}

func serve(ctx context.Context, dir rundir.Dir, opts option.Login, console io.Writer, restarted bool, ready func(record.Status) error) error {
	dir, err := dir.Create()
	if err != nil {
		return err
	}
	files := dir.Of(opts.URL)
	lock, holder, err := claim(ctx, files)
	if err != nil {
		return err
	}
	if holder != nil {
		if opts.SavedAs == "" || opts.Differences(holder.Attached()) != nil {
			return repeatLogin(holder, &opts, ready)
		}
		if lock, err = evict(ctx, files, holder); err != nil {
			return err
		}
	}
	last, _ := files.Load()
	predecessor, err := inherit(ctx, files, &opts)
	if err != nil || restarted && predecessor == nil { // a logout came between the two programs
		return errors.Join(err, lock.Release())
	}
	isid, err := identify(files, &opts, predecessor)
	if err != nil {
		return errors.Join(err, lock.Release())
	}

	// Each queue keeps two goroutines busy: one takes requests, and one completions.
	// Only iWARP on a socket is quick enough to be worth a spin.
	threads.Fit(2*max(opts.Queues, 1), opts.Provider == connect.ProviderIWARP)
	a := &attachment{
		files: files, keeper: rundir.NewKeeper(files, lock), ending: newEnding(ctx), resizer: newResizer(),
		record: newRecord(files, &opts, isid), predecessor: predecessor,
	}
	if predecessor == nil && !last.Frontend.IsDevice() && last.BlockSize > 0 {
		a.replaced = &last
	}
	defer a.ending.release()
	defer a.watchForRelease()()
	served := false
	control, err := control.Serve(files, a.handle)
	if err == nil {
		defer control.Wait()
		a.keeper.Add(control.Listener.Renew)
		served, err = a.run(&opts, isid, console, ready)
		err = errors.Join(err, control.StopListening())
	}

	program, restarting := a.ending.restart()
	// If nobody hears of a failure, the log and the record stay as its trace.
	unheard := served && err != nil && console == nil && !a.ending.awaited.Load()
	switch {
	case !served && a.replaced != nil && a.replaced.WritesLost: // the next login must hear of that
		err = errors.Join(err, a.keeper.Save(*a.replaced))
	case !unheard && !a.leavesExport(served):
		err = errors.Join(err, a.keeper.Clear())
	}
	if served && !restarting && !a.ending.awaited.Load() { // a logout still has the device open
		a.record.DropLinks()
	}
	if predecessor != nil && !served {
		err = takeoverFailed(predecessor, err)
	}
	err = errors.Join(err, a.keeper.Release())
	if a.ending.finish(err); opts.SavedAs != "" && a.ending.awaited.Load() && !restarting {
		return nil
	} else if program == "" {
		return err
	}
	control.Wait()
	return replaceProgram(program, dir, handover{opts, console != nil, ctx.Err() != nil})
}

// leavesExport reports whether the device and the record are to outlive this program.
func (a *attachment) leavesExport(served bool) bool {
	_, restarting := a.ending.restart()
	return restarting || a.predecessor != nil && !served
}

func newRecord(files rundir.Files, o *option.Login, isid [6]byte) record.Record {
	kind, path := o.Frontend()
	if frontend.Kind(kind).IsDevice() { // it is not ours yet
		path = ""
	}
	return record.Record{
		Version: record.Version,
		Status: record.Status{
			URL: o.URL.String(), Device: path, Frontend: frontend.Kind(kind), PID: os.Getpid(), State: record.Starting, Provider: o.Provider,
			PIMode: o.PI, InitiatorName: o.InitiatorName, ISID: fmt.Sprintf("%x", isid), Log: files.LogPath(),
			Queues: max(o.Queues, 1),
		},
		SavedAs:       o.SavedAs,
		IsSocket:      kind == option.NBDSocket,
		AskedReadOnly: o.ReadOnly,
		Settings:      o.Settings(),
	}
}

// run starts the attachment, waits for its end and takes it down.
// served reports whether the start succeeded.
func (a *attachment) run(opts *option.Login, isid [6]byte, console io.Writer, ready func(record.Status) error) (served bool, err error) {
	stopLog, err := a.startLog(opts, console)
	if err != nil {
		return false, err
	}
	defer stopLog()
	defer a.keeper.Upkeep(func(err error) { a.log.WithError(err).Warn("the files in the runtime folder cannot be put back") })()

	if err = a.start(opts, isid); err == nil {
		r, _ := a.snapshot()
		err = ready(r.Status)
	}
	if err != nil {
		if a.ending.asked.Err() != nil {
			err = control.ErrInterrupted
		}
		a.ending.hurry()
		a.log.WithError(err).Error("not attached")
		_ = a.stop(false) // err is what matters
		return false, err
	}
	a.logAttached()
	if err := a.record.CheckTakeover(); err != nil {
		a.log.Warn(err)
	}
	if lowered := opts.MemlockNote(a.record.Depth, a.record.MaxTransfer); lowered != "" {
		a.log.Warn(lowered)
	}
	go a.resizer.run(a.ending.asked, a.resize)

	<-a.ending.asked.Done()
	a.log.WithField("reason", context.Cause(a.ending.asked)).Info("detaching")
	_, restarting := a.ending.restart()
	if restarting {
		<-a.resizer.done // a resize that waits for a request would lock the next program out
	}
	err = errors.Join(a.ending.accident(), a.stop(true))
	<-a.resizer.done // stop has ended the requests that it may have waited for
	if restarting {
		if err != nil {
			a.log.WithError(err).Error("the flush before the restart failed")
		}
		// The next flush has to fail in place of ours.
		return true, a.amend(func() { a.record.WritesLost = err != nil || a.disk.Info().WritesLost })
	} else if err != nil {
		a.log.WithError(err).Error("detached with an error")
	}
	return true, err
}

// stop takes down as much as start built, from the top: each layer drains into
// the one below while that still works.
func (a *attachment) stop(served bool) error {
	r, _ := a.snapshot()
	a.update(func() { a.record.State = record.Stopping })
	ctx, cancel := context.WithTimeoutCause(a.ending.patience, control.DrainTimeout, control.ErrNoAnswer)
	defer cancel()
	var errs []error
	if a.export != nil {
		if r.State == record.Running && a.ending.bySignal() {
			errs = append(errs, a.export.Flush(ctx))
		}
		errs = append(errs, a.export.Stop(ctx, a.leavesExport(served)))
	}
	if a.disk != nil {
		if err := a.disk.Close(ctx); err != nil {
			errs = append(errs, exit.With(exit.Transport, err))
		}
		// A device that waits for a takeover may hold the state folder.
		if a.sessionsPath != "" && a.disk.Info().Fenced && (!r.Frontend.IsDevice() || !a.leavesExport(served)) && !a.keeper.Displaced() {
			a.removeSessions(a.sessionsPath)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%s is detached, but may have lost writes: %w", r.Name(), err)
	}
	return nil
}

func (a *attachment) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// snapshot returns the record as it is now, and the disk, which is nil at first.
func (a *attachment) snapshot() (record.Record, *lun.Disk) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.record, a.disk
}
