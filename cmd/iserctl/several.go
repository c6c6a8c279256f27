package main

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
)

// attachAll attaches the items side by side, and goes on past those that fail.
func attachAll[T any](ctx context.Context, atOnce int, items []T, attach func(context.Context, T) (record.Status, error)) (attached []record.Status, failures []error) {
	results, errs := make([]record.Status, len(items)), make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error {
			results[i], errs[i] = attach(ctx, item)
			return nil
		})
	}
	_ = group.Wait()
	attached = []record.Status{}
	for i, result := range results {
		if errs[i] == nil {
			attached = append(attached, result)
		}
	}
	return attached, slices.DeleteFunc(errs, func(err error) bool { return err == nil })
}

func printAttached(attached []record.Status, asJSON bool) error {
	warnOfTwins(attached...)
	warnOfKeys(attached...)
	if asJSON {
		list := make([]listed, len(attached))
		for i, s := range attached {
			list[i] = describe(s)
		}
		return printJSON(list)
	}
	for _, s := range attached {
		notePI(s.Device+": ", s)
		warnOfNoTakeover(s)
		if _, err := fmt.Println(s.Device); err != nil {
			return err
		}
	}
	noteUnchecked(attached...)
	return nil
}

// summarize gives each of several failures its own line, and the command the exit code of the first.
func summarize(failures []error) error {
	switch len(failures) {
	case 0:
		return nil
	case 1:
		return failures[0]
	}
	for _, err := range failures {
		note("%v", err)
	}
	return exit.Errorf(exit.CodeOf(failures[0]), "%d failed", len(failures))
}
