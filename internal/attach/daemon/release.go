package daemon

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// ReleaseSignal has an attachment's process drain, flush and end, and leave its device
// to a takeover, or its socket's clients to systemd. It is a restart whose next program someone else starts.
const ReleaseSignal = unix.SIGUSR2

// watchForRelease acts on ReleaseSignal until stop is called.
func (a *attachment) watchForRelease() (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, ReleaseSignal)
	var watching sync.WaitGroup
	watching.Go(func() {
		select {
		case <-signals:
		case <-a.ending.asked.Done():
			return
		}
		if r, disk := a.snapshot(); r.State == record.Running && disk.State() != lun.Running {
			// Draining would fail the waiting requests. Left unanswered, they go to the next process.
			a.log.Warn("ending without a flush, since the connection is down")
			os.Exit(int(exit.Transport))
		}
		a.ending.ask(restartError{keepsClients: a.opts.SavedAs != "" && hasStore()})
	})
	return func() {
		a.ending.ask(nil)
		watching.Wait()
		signal.Stop(signals)
	}
}

// evict has the holder of the lock release its disk, and takes the lock.
func evict(ctx context.Context, files rundir.Files, holder *attach.Entry) (rundir.Lock, error) {
	if holder.State != record.Running { // its I/O would wait for us without a limit
		return rundir.Lock{}, exit.Errorf(exit.Transport, "%s has lost its connection, so it stays with process %d for now", holder.Name(), holder.PID)
	}
	if err := holder.CheckTakeover(); err != nil {
		return rundir.Lock{}, err
	}
	if pid, _ := files.Holder(); pid > 0 {
		if err := unix.Kill(pid, ReleaseSignal); err != nil {
			return rundir.Lock{}, fmt.Errorf("ask process %d to hand %s over: %w", pid, holder.Name(), err)
		}
	}
	var l rundir.Lock
	var err error
	poll.Until(ctx, control.DrainTimeout+control.AskTimeout, func() bool {
		l, err = files.TryLock()
		return err == nil
	})
	if err != nil {
		return rundir.Lock{}, exit.Errorf(exit.Busy, "process %d did not hand %s over: %w", holder.PID, holder.Name(), err)
	}
	return l, nil
}
