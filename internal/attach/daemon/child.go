package daemon

import (
	"context"
	"encoding/gob"
	"io"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/connect/trace"
)

// ServeChild is Serve in the process that Login started.
func ServeChild(ctx context.Context, dir Dir) error {
	conn, err := adopt(childFD)
	if err != nil {
		return exit.Errorf(exit.BadArgument, "%s is for \"iserctl login\" to run: %w", ChildCommand, err)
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
		stopTrace = trace.Start(func(l trace.Line) { _ = reports.Encode(report{Trace: &l}) }) // Login may be gone
	}
	answered := false
	answer := func(r report) error {
		answered = true
		defer conn.Close()
		stopTrace()
		return reports.Encode(r)
	}
	err = Serve(ctx, dir, opts, nil, func(s Status) error {
		if !unwatch() {
			return errInterrupted
		}
		return answer(report{Status: s})
	})
	if !answered {
		_ = answer(report{Failure: failureOf(err)}) // Login may be gone
	}
	return err
}
