package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A machine is one kind of guest. It runs the tests that begin with its
// prefix and with no longer one.
type machine struct {
	name, prefix string
	env          []string // for test/lab/boot
}

// These tests are about the order of units, and not about races in the I/O path. One
// emulated CPU is faster for them than two that wait for each other on a busy host.
var underSystemd = []string{"LAB_INIT=systemd", "LAB_CPUS=1"}

var (
	plainGuest   = machine{"the guest", "TestGuest", nil}
	smallGuest   = machine{"the small guest", "TestGuestSmall", []string{"LAB_MEMORY=208", "LAB_DRIVE=1024"}}
	systemdGuest = machine{"the guest with systemd", "TestGuestSystemd", underSystemd}
	linux7Guest  = machine{"the guest with Linux 7", "TestGuestLinux7", []string{"LAB_KERNEL=7"}}
	// Its test has the guest boot a second time, and then runs again.
	rebootGuest = machine{"the guest that reboots", "TestGuestReboot", underSystemd}
	// Its tests load softsig, which changes the RDMA devices until the next boot. They
	// are about the bytes on the wire, and the plain guest runs the same code on two CPUs.
	piGuest = machine{"the guest with signature regions", "TestGuestPI", []string{"LAB_CPUS=1"}}

	// The longest come first, so that none is left to run alone at the end.
	specialGuests = []machine{rebootGuest, systemdGuest, piGuest, linux7Guest, smallGuest}
)

// share returns the tests that run on m.
func (m machine) share(suites []suite) []suite {
	return filter(suites, func(_ suite, test string) bool {
		owner := plainGuest
		for _, special := range specialGuests {
			if strings.HasPrefix(test, special.prefix) {
				owner = special
			}
		}
		return owner.name == m.name
	})
}

// runOn runs m's share of the suites. The tests that a dead guest or a crashed
// test binary did not get to have another boot, as long as each boot gets further.
func (j job) runOn(ctx context.Context, t *tally, m machine, dir string, suites []suite) {
	deadline := time.Now().Add(j.timeout)
	left := m.share(suites)
	for left != nil && ctx.Err() == nil && time.Now().Before(deadline) {
		begun := len(t.begun)
		j.boot(ctx, t, m, dir, left, time.Until(deadline))
		left = filter(left, func(s suite, test string) bool { return !t.begun[s.ImportPath+" "+test] })
		if len(t.begun) == begun {
			break
		}
	}
	if ctx.Err() != nil {
		return
	}
	for _, s := range left {
		t.failRun(fmt.Sprintf("%s: did not run %s", s.ImportPath, strings.Join(s.tests, ", ")))
	}
}

// bootSlack is the seconds that the guest has beyond the tests' limit: to boot, and to print stacks after a hang.
const bootSlack = 60

func (j job) boot(ctx context.Context, t *tally, m machine, dir string, suites []suite, limit time.Duration) {
	seconds := int(limit.Seconds())
	script, err := os.CreateTemp(dir, "*.sh")
	if err == nil {
		defer script.Close()
		_, err = script.Write(j.script(dir, suites, seconds))
	}
	if err != nil {
		t.endRun(err)
		return
	}
	fmt.Fprintln(t.out, "booting", m.name)
	boot := command(ctx, filepath.Join(suites[0].Module.Dir, "test", "lab", "boot"), script.Name())
	boot.Env = slices.Concat(os.Environ(), m.env, []string{"LAB_TIMEOUT=" + strconv.Itoa(seconds+bootSlack)})
	var complaints bytes.Buffer
	boot.Stderr = io.MultiWriter(boot.Stderr, &complaints)
	err = t.follow(boot)
	t.forgetWaiting("")
	if _, cause, ok := strings.Cut(complaints.String(), "the guest did not finish: "); ok && err != nil {
		t.failRun(fmt.Sprintf("%s died: %s", m.name, strings.TrimSpace(cause)))
	} else {
		t.endRun(err)
	}
}

// script is what the guest runs. The suites share one deadline, so each gets the time that is left.
func (j job) script(dir string, suites []suite, seconds int) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "export ISERCTL_TEST_BINARY=%s\nstatus=0\n", quote(filepath.Join(dir, "iserctl")))
	for _, s := range suites {
		pattern := "^(" + strings.Join(s.tests, "|") + ")$"
		if _, subtests, ok := strings.Cut(j.pattern, "/"); ok {
			pattern += "/" + subtests
		}
		fmt.Fprintf(&b, "left=$((%d - SECONDS))\n", seconds)
		fmt.Fprintf(&b, "cd %s && %s -t -p %s %s -test.v=test2json -test.paniconexit0 -test.run=%s -test.timeout=$((left > 0 ? left : 1))s || status=1\n",
			quote(s.Dir), quote(filepath.Join(dir, "test2json")), quote(s.ImportPath), quote(s.binary), quote(pattern))
	}
	b.WriteString("exit $status\n")
	return b.Bytes()
}

// quote makes s one word for the shell.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
