package daemon

import (
	"context"
	"encoding/gob"
	"io"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/connect/trace"
)

// childFD is the process's end of the socket pair to its login.
const childFD = 3

// ServeChild is Serve in the process that Login started.
func ServeChild(ctx context.Context, dir rundir.Dir) error {
	conn, err := control.Adopt(childFD)
	if err != nil {
		return exit.Errorf(exit.BadArgument, "%s is for \"iserctl login\" to run: %w", control.ChildCommand, err)
	}
	defer conn.Close()
	var opts option.Login
	if err := gob.NewDecoder(conn).Decode(&opts); err != nil {
		return err
	}

	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	abandoned, abandon := context.WithCancel(context.Background())
	unwatch := context.AfterFunc(abandoned, giveUp)
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		abandon()
	}()

	reports, stopTrace := gob.NewEncoder(conn), func() {}
	if opts.Trace {
		stopTrace = trace.Start(func(l trace.Line) { _ = reports.Encode(control.Report{Trace: &l}) }) // Login may be gone
	}
	answered := false
	answer := func(r control.Report) error {
		answered = true
		defer conn.Close()
		stopTrace()
		return reports.Encode(r)
	}
	err = Serve(ctx, dir, opts, nil, func(s record.Status) error {
		if !unwatch() {
			return control.ErrInterrupted
		}
		return answer(control.Report{Status: s})
	})
	if !answered {
		_ = answer(control.Report{Failure: control.FailureOf(err)}) // Login may be gone
	}
	return err
}
