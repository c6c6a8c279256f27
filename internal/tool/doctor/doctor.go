// Package doctor finds out why a login would fail, and says what mends that. It
// only looks: it changes no file, loads no driver and writes to no LUN. It also
// picks the device for package selftest, and makes the report.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
)

const (
	// stepTimeout bounds each wait for the network that package stack does not.
	stepTimeout = 10 * time.Second
	// stuckAfter is longer than any check takes by its own limits. One that is still
	// running waits for the kernel, as on a dead file server, and is left behind.
	stuckAfter = 30 * time.Second
)

// check is one subject of the report. Its name is a promise to scripts.
type check struct {
	name string
	run  func(*exam, context.Context) []Finding
}

// Each check may use what those before it have left in the exam.
var (
	machineChecks = []check{
		{"initiator-name", (*exam).initiatorName},
		{"records", (*exam).savedAttachments},
		{"runtime-folder", (*exam).runtimeFolder},
		{"attachments", (*exam).attachments},
		{"nbd", (*exam).nbdDriver},
		{"ublk", (*exam).ublkDriver},
		{"permissions", (*exam).permissions},
		{"boot", (*exam).boot},
		{"stable-names", (*exam).stableNames},
		{"rdma-devices", (*exam).rdmaDevices},
		{"rdma-libraries", (*exam).rdmaLibraries},
		{"rdma-ports", (*exam).rdmaPorts},
		{"locked-memory", (*exam).lockedMemory},
	}
	loginChecks = []check{
		{"url", (*exam).url},
		step("address", (*exam).address),
		step("route", (*exam).route),
		step("connect", (*exam).connect),
		step("login", (*exam).login),
	}
	portalChecks = []check{step("disks", (*exam).disks)}
	lunChecks    = []check{step("lun", (*exam).lun), step("pi", (*exam).protection), step("read", (*exam).read)}
)

// step is a check that is part of a login, which ends at its first failure.
func step(name string, run func(*exam, context.Context) []Finding) check {
	return check{name, func(e *exam, ctx context.Context) []Finding {
		if e.failedStep != "" {
			return skipped("%s failed", e.failedStep).only()
		}
		findings := run(e, ctx)
		if slices.ContainsFunc(findings, func(f Finding) bool { return f.Status == Failed }) {
			e.failedStep = name
		}
		return findings
	}}
}

// exam is one run: what was asked, and what has been learned so far.
type exam struct {
	*Request
	machine

	savedDir  saved.Dir
	saved     []saved.Attachment // the sound ones
	automatic int                // how many of them start at boot
	listed    bool               // entries is complete
	entries   []attach.Entry
	// These say that a failure, and not a warning, is due where /dev/nbdX,
	// /dev/ublkbN or rdma-core cannot be had.
	needsNBD, needsUblk, needsRDMA bool

	ports     []port
	adapter   candidate // of the self-test
	rdmaFault Finding   // what keeps every device from being used, if it has a Fix

	attempt
}

// Run makes the checks in turn, and passes each finding to found. The error sums up
// those that failed, and has the exit code of the last. r must be resolved.
func Run(ctx context.Context, r *Request, found func(Finding)) error {
	e := &exam{Request: r, machine: thisMachine(), needsUblk: r.Ublk}
	if r.URL.Portal == "" {
		return e.runAll(ctx, machineChecks, found)
	}
	e.provider = r.PortalProvider(ctx)
	e.needsRDMA = e.provider == connect.ProviderRDMACore
	last := lunChecks
	if r.URL.Target == "" {
		last = portalChecks
	}
	return e.runAll(ctx, slices.Concat(machineChecks, loginChecks, last), found)
}

func (e *exam) runAll(ctx context.Context, checks []check, found func(Finding)) error {
	var failures tally
	stuck := false // a check is still running, and owns the exam
	defer func() {
		if !stuck {
			e.closeDisk()
		}
	}()
	for _, c := range checks {
		var findings []Finding
		if findings, stuck = e.runOne(ctx, c); ctx.Err() != nil { // what it found is about that
			return fmt.Errorf("stopped at the check %s: %w", c.name, context.Cause(ctx))
		}
		for _, f := range findings {
			f.Check = c.name
			failures.add(f)
			found(f)
		}
		if stuck {
			break
		}
	}
	return failures.err()
}

func (e *exam) runOne(ctx context.Context, c check) (findings []Finding, stuck bool) {
	result := make(chan []Finding, 1)
	go func() { result <- c.run(e, ctx) }()
	limit := time.NewTimer(stuckAfter)
	defer limit.Stop()
	// After a signal, a check gets the time to log out.
	defer context.AfterFunc(ctx, func() { limit.Reset(2 * logoutTimeout) })()
	select {
	case findings = <-result:
		return findings, false
	case <-limit.C:
		return failed(exit.Timeout, "no answer in %v, so the remaining checks were not made", stuckAfter).
			fix("A file system or a driver may hang. See what the kernel says", e.sudo("dmesg")).only(), true
	}
}
