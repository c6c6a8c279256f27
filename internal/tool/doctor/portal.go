package doctor

import (
	"context"
	"slices"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// disks is what stands for the LUN's checks when the URL has only a portal.
func (e *exam) disks(ctx context.Context) (findings []Finding) {
	// The portal may list any number of others, and each may be silent.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*stepTimeout, exit.Errorf(exit.Timeout, "not every target answered in %v", 2*stepTimeout))
	defer cancel()
	disks, problems, err := option.Discover(ctx, &e.Discovery)
	if err != nil {
		return failure(err).fix("Wait for them all", e.again("discover", e.URL, "--pi=")).only()
	}
	for _, problem := range problems {
		findings = append(findings, warning("%v", problem))
	}
	none := failed(exit.NothingHere, "found no disk; a target may show its disks only to some initiators")
	switch {
	case len(disks) > 0:
		return append(findings, ok("%s, the first at %v", count(len(disks), "disk"), disks[0]).
			fix("Check that one", e.again("doctor", disks[0], "--discovery-chap-file=", "--no-discovery-auth=")))
	case slices.ContainsFunc(problems, func(err error) bool { return exit.CodeOf(err) == exit.NotAllowed }):
		none.code = exit.NotAllowed
	}
	if targets := e.rehearsal.Targets; len(problems) > 0 && len(targets) > 0 && connect.CheckName(targets[0].Name) == nil {
		u := e.URL
		u.Target = targets[0].Name
		return append(findings, none.fix("Check the login to the first target", e.again("doctor", u, "--discovery-chap-file=", "--no-discovery-auth=")))
	}
	return append(findings, none.fix(e.admit("")))
}
