package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An Attachment is a LUN that is logged in, as "iserctl list" showed it just afterwards.
type Attachment struct {
	Device       string `json:"device"` // a /dev/nbdX or the path of a socket
	PID          int    `json:"pid"`
	Provider     string `json:"provider"`
	Registration string `json:"registration"`
	PIType       int    `json:"pi_type"`
	LogFile      string `json:"log"`
	Notes        string `json:"-"` // what login wrote to stderr

	rig       *Rig
	loggedOut bool
}

// Stats holds the counters of "iserctl stats".
type Stats struct {
	PIErrors          int64 `json:"pi_errors"`
	PIErrorsOnArrival int64 `json:"pi_errors_on_arrival"`
	PIBlocksVerified  int64 `json:"pi_blocks_verified"`
	DirectBytes       int64 `json:"direct_bytes"`
}

// LoginSocket attaches a LUN as an NBD socket.
func (r *Rig) LoginSocket(url string, args ...string) *Attachment {
	r.t.Helper()
	return r.login(url, append(args, "--nbd-socket", r.Path("nbd.sock")))
}

// LoginDevice attaches a LUN as a /dev/nbdX, which takes the guest.
func (r *Rig) LoginDevice(url string, args ...string) *Attachment {
	r.t.Helper()
	if os.Getenv("LAB") == "" {
		r.t.Fatal(`this test attaches a kernel device, and this is not the guest; run "make test-guest"`)
	}
	return r.login(url, args)
}

func (r *Rig) login(url string, args []string) *Attachment {
	r.t.Helper()
	result := r.Must(append([]string{"login", url}, args...)...)
	device := strings.TrimSuffix(result.Stdout, "\n")
	list := r.List()
	i := slices.IndexFunc(list, func(a *Attachment) bool { return a.Device == device })
	if i < 0 {
		r.t.Fatalf("login printed %q, which is not in the list", device)
	}
	a := list[i]
	a.rig, a.Notes = r, result.Stderr
	r.t.Cleanup(func() {
		switch {
		case a.loggedOut:
		case r.t.Failed():
			log, _ := os.ReadFile(a.LogFile)
			r.t.Logf("the log of %s:\n%s", a.Device, log)
			r.Run("logout", "--force", a.Device)
		default:
			a.Logout()
		}
	})
	if !slices.Contains(r.processes(), a.PID) {
		r.t.Fatalf("process %d lost the rig's environment, so its races and leftovers would go unseen", a.PID)
	}
	return a
}

// List returns the rig's attachments.
func (r *Rig) List() (list []*Attachment) {
	r.t.Helper()
	r.JSON(&list, "list")
	return list
}

// Logout detaches the LUN, and checks that its device is gone.
func (a *Attachment) Logout(args ...string) {
	a.rig.t.Helper()
	a.rig.Must(append([]string{"logout", a.Device}, args...)...)
	a.loggedOut = true
	trace := a.Device
	if number, isUblk := strings.CutPrefix(a.Device, "/dev/ublkb"); isUblk {
		trace = "/dev/ublkc" + number // it goes after the disk
	} else if !a.isSocket() {
		trace = filepath.Join("/sys/block", filepath.Base(a.Device), "pid")
	}
	if _, err := os.Stat(trace); !errors.Is(err, fs.ErrNotExist) {
		a.rig.t.Errorf("%s is still there after logout", trace)
	}
}

func (a *Attachment) isSocket() bool {
	return !strings.HasPrefix(a.Device, "/dev/nbd") && !strings.HasPrefix(a.Device, "/dev/ublkb")
}

// Stats returns the counters as they are now.
func (a *Attachment) Stats() (s Stats) {
	a.rig.t.Helper()
	a.rig.JSON(&s, "stats", a.Device)
	return s
}

// AwaitLog waits for a line of the log that has all these key=value fields. The log lags the I/O a little.
func (a *Attachment) AwaitLog(fields ...string) {
	a.rig.t.Helper()
	Await(a.rig.t, "a log line with "+strings.Join(fields, " "), func() bool {
		log, err := os.ReadFile(a.LogFile)
		check(a.rig.t, err)
		for line := range strings.Lines(string(log)) {
			have := strings.Fields(line)
			if !slices.ContainsFunc(fields, func(f string) bool { return !slices.Contains(have, f) }) {
				return true
			}
		}
		return false
	})
}
