package harness

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
)

// A Scrub is what "iserctl scrub --json" printed.
type Scrub struct {
	BadBlocks   []BadBlock `json:"bad_blocks"`
	Done        int64      `json:"blocks_done"`
	Good        int64      `json:"blocks_good"`
	Unprotected int64      `json:"blocks_unprotected"`
	Complete    bool       `json:"complete"`
}

// A BadBlock is one finding of a Scrub.
type BadBlock struct {
	LBA              int64
	Field            string
	Expected, Actual uint32
}

// ParseScrub decodes the output of a scrub that must have ended with that code.
func ParseScrub(t testing.TB, r Result, code int) (s Scrub) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &s); err != nil || r.Code != code {
		t.Fatalf("scrub exited %d, want %d; %v\n%.2000s%s", r.Code, code, err, r.Stdout, r.Stderr)
	}
	return s
}

// Client connects to the attachment's socket until the test ends, for the requests that a Disk lacks.
func (a *Attachment) Client() *nbdclient.Client {
	a.rig.t.Helper()
	client, err := nbdclient.Dial(a.Device)
	check(a.rig.t, err)
	a.rig.t.Cleanup(func() { client.Close() })
	return client
}

// ListedSize returns the size that "iserctl list" shows now.
func (a *Attachment) ListedSize() int64 {
	a.rig.t.Helper()
	var list []struct {
		Device string
		Size   int64
	}
	a.rig.JSON(&list, "list")
	for _, entry := range list {
		if entry.Device == a.Device {
			return entry.Size
		}
	}
	return 0
}

// Grow makes the LUN's file larger and tells the target, which takes a moment to act on it.
func (g *Target) Grow(size int64) {
	g.t.Helper()
	check(g.t, os.Truncate(g.File, size))
	g.signal(syscall.SIGHUP)
}

// AwaitOutput waits until the process has printed that text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.Await(text, func() bool { return strings.Contains(p.stdout.String(), text) })
}

// Interrupt does what Ctrl-C does.
func (p *Process) Interrupt() { p.signal(syscall.SIGINT) }

// PeakMemory watches the process until it ends, and returns the most bytes that it had resident.
// The figure from wait4(2) would count the memory of the test that forked it.
func (p *Process) PeakMemory() (peak int64) {
	p.t.Helper()
	poll(3*Patience, func() bool {
		if proc, err := procfs.NewProc(p.PID()); err == nil {
			status, _ := proc.NewStatus() // it may have ended since
			peak = max(peak, int64(status.VmHWM))
		}
		return !p.running()
	})
	if peak == 0 {
		p.t.Fatalf("%s ended before its memory was seen", p.cmd)
	}
	return peak
}

// TCPURL returns the LUN's iscsi:// URL, if the target was given --tcp-listen.
func (g *Target) TCPURL() string {
	_, rest, _ := strings.Cut(g.stdout.String(), "iscsi://")
	rest, _, _ = strings.Cut(rest, "\n")
	return "iscsi://" + rest
}
