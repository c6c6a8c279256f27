package daemon

import (
	"context"
	"errors"
	"io"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/threads"
)

// Serve attaches a LUN in this process and calls ready once the disk works. It
// returns after a logout, or when ctx has ended and the disk is drained and
// flushed. If the LUN is attached already, it returns right after ready.
// console, if not nil, gets a copy of the log.
func Serve(ctx context.Context, dir rundir.Dir, opts option.Login, console io.Writer, ready func(record.Status) error) error {
	sent := new(delivery)
	if opts.SavedAs != "" {
		sent = fromStore()
	}
	return serve(ctx, dir, opts, console, false, sent, ready)
}

func serve(ctx context.Context, dir rundir.Dir, opts option.Login, console io.Writer, restarted bool, sent *delivery, ready func(record.Status) error) error {
	dir, err := dir.Create()
	if err != nil {
		return err
	}
	files := dir.Of(opts.URL)
	lock, holder, err := claim(ctx, files)
	if holder != nil {
		if opts.SavedAs == "" || opts.Differences(holder.Attached()) != nil {
			return repeatLogin(holder, &opts, ready)
		}
		lock, err = evict(ctx, files, holder)
	}
	if err != nil {
		return err
	}
	a, err := prepare(ctx, files, lock, &opts)
	if err != nil || restarted && a.predecessor == nil { // a logout came between the two programs
		return errors.Join(err, lock.Release())
	}
	a.console, a.ending, a.incoming = console, newEnding(ctx), sent.accept(a.predecessor)
	defer a.outgoing.Close()
	defer a.ending.release()
	defer a.watchForRelease()()

	fitThreads(&opts, a.isid)
	server, err := control.Serve(files, a.handle)
	if err != nil {
		return a.exit(err)
	}
	a.keeper.Add(server.Listener.Renew)
	err = a.run(ready)
	err = a.exit(errors.Join(err, server.StopListening()))
	server.Wait() // whoever asked for the end has had the answer
	if program, _ := a.ending.restart(); program != "" {
		return replaceProgram(program, dir, handover{Options: opts, Console: console != nil, Stop: ctx.Err() != nil}, a.outgoing)
	}
	return errors.Join(err, store(a.outgoing))
}

func fitThreads(opts *option.Login, isid [6]byte) {
	sessions := opts.Sessions(isid)
	if opts.Poll {
		threads.Poll(sessions.Queues)
		return
	}
	// Each queue keeps two goroutines busy: one takes requests, and one completions.
	// Each further path in use has its own for completions.
	// Only iWARP on a socket is quick enough to be worth a spin.
	threads.Fit((1+max(sessions.Paths, 1))*sessions.Queues, opts.Provider == connect.ProviderIWARP)
}

// prepare decides what becomes of a dead process's disk, and which sessions are ours.
// The attachment has the lock only if there is no error.
func prepare(ctx context.Context, files rundir.Files, lock rundir.Lock, opts *option.Login) (*attachment, error) {
	last, _ := files.Load()
	predecessor, err := inherit(ctx, files, opts)
	if err != nil {
		return nil, err
	}
	isid, err := identify(files, opts, predecessor)
	if err != nil {
		return nil, err
	}
	a := &attachment{
		opts: opts, isid: isid, files: files, keeper: rundir.NewKeeper(files, lock), resizer: newResizer(),
		record: newRecord(files, opts, isid), predecessor: predecessor,
	}
	if predecessor == nil && !last.Frontend.IsDevice() && last.BlockSize > 0 {
		a.replaced = &last
	}
	return a, nil
}

// run starts the attachment, waits for its end and takes it down.
func (a *attachment) run(ready func(record.Status) error) error {
	stopLog, err := a.startLog()
	if err != nil {
		return err
	}
	defer stopLog()
	defer a.keeper.Upkeep(func(err error) { a.log.WithError(err).Warn("the files in the runtime folder cannot be put back") })()

	if err = a.start(); err == nil {
		r, _ := a.snapshot()
		err = ready(r.Status)
	}
	if err != nil {
		return a.abandon(err)
	}
	a.served = true
	a.logAttached()
	go a.resizer.run(a.ending.asked, a.resize)

	if mayFreeBuffers(a.opts) {
		whenIdle(a.ending.asked, func() uint64 { return activity(a.disk.Stats()) }, func() { shrink(a.disk) })
	}
	<-a.ending.asked.Done()
	a.log.WithField("reason", context.Cause(a.ending.asked)).Info("detaching")
	if a.exitKind() == handedOver {
		return a.handOver()
	}
	return a.detach()
}
