package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A suite is a package, as "go list" describes it, and the guest tests to run in it.
type suite struct {
	ImportPath, Dir           string
	TestGoFiles, XTestGoFiles []string
	Module                    struct{ Dir string }

	tests []string
}

var guestTest = regexp.MustCompile(`(?m)^func (TestGuest\w*)\(`)

// A machine is one boot of the guest. It runs the tests that begin with its
// prefix and with no longer one.
type machine struct {
	name, prefix string
	env          []string // for test/lab/boot
}

var (
	plainGuest   = machine{"the guest", "TestGuest", nil}
	smallGuest   = machine{"the small guest", "TestGuestSmall", []string{"LAB_MEMORY=160", "LAB_DRIVE=1024"}}
	systemdGuest = machine{"the guest with systemd", "TestGuestSystemd", []string{"LAB_INIT=systemd"}}
)

// share returns the tests of s that run on m.
func (m machine) share(s suite) []string {
	return slices.DeleteFunc(slices.Clone(s.tests), func(name string) bool {
		owner := plainGuest
		for _, special := range []machine{smallGuest, systemdGuest} {
			if strings.HasPrefix(name, special.prefix) {
				owner = special
			}
		}
		return owner.name != m.name
	})
}

// buildForGuest builds the guest tests into dir on the host, where that is quick.
// They run without the race detector, which an emulated CPU cannot afford.
func (j job) buildForGuest(ctx context.Context, dir string) ([]suite, error) {
	suites, err := j.findSuites(ctx)
	if err != nil || len(suites) == 0 {
		return nil, err
	}
	root := suites[0].Module.Dir
	builds := [][]string{{"go", "build", "-o", dir, "cmd/test2json"}, {"go", "build", "-ldflags=-w", "-o", dir, filepath.Join(root, "cmd", "iserctl")}}
	for i, s := range suites {
		builds = append(builds, []string{"go", "test", "-c", "-vet=off", "-ldflags=-w", "-tags=guest", "-o", testBinary(dir, i), s.ImportPath})
	}
	if systemdGuest.hasTests(suites) { // they install the package, which they find beside the binary
		builds = append(builds, []string{"env", "COMPRESSION=none", filepath.Join(root, "packaging", "build"), filepath.Join(dir, "iserctl"), dir, "deb"})
	}
	for _, args := range builds {
		if err := command(ctx, args[0], args[1:]...).Run(); err != nil {
			return nil, fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	return suites, nil
}

func (m machine) hasTests(suites []suite) bool {
	return slices.ContainsFunc(suites, func(s suite) bool { return len(m.share(s)) > 0 })
}

func (j job) boot(ctx context.Context, t *tally, m machine, dir string, suites []suite) error {
	if !m.hasTests(suites) {
		return nil
	}
	script := filepath.Join(dir, m.prefix+".sh")
	if err := os.WriteFile(script, j.script(m, dir, suites), 0o600); err != nil {
		return err
	}
	fmt.Fprintln(t.out, "booting", m.name)
	boot := command(ctx, filepath.Join(suites[0].Module.Dir, "test", "lab", "boot"), script)
	boot.Env = slices.Concat(os.Environ(), m.env, []string{"LAB_TIMEOUT=" + strconv.Itoa(int(j.timeout.Seconds())+bootSlack)})
	var complaints bytes.Buffer
	boot.Stderr = io.MultiWriter(boot.Stderr, &complaints)
	err := t.follow(boot)
	if _, cause, ok := strings.Cut(complaints.String(), "the guest did not finish: "); ok && err != nil {
		return fmt.Errorf("%s did not finish: %s", m.name, strings.TrimSpace(cause))
	}
	return err
}

// bootSlack is the seconds that the guest has beyond the tests' limit: to boot, and to print stacks after a hang.
const bootSlack = 60

func testBinary(dir string, i int) string { return filepath.Join(dir, strconv.Itoa(i)+".test") }

// findSuites lists the packages that have guest tests which match the pattern.
func (j job) findSuites(ctx context.Context) ([]suite, error) {
	topLevel, _, _ := strings.Cut(j.pattern, "/")
	wanted, err := regexp.Compile(topLevel)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	args := []string{"list", "-tags=guest", "-json=ImportPath,Dir,TestGoFiles,XTestGoFiles,Module"}
	list, err := command(ctx, "go", append(args, j.packages...)...).Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	var suites []suite
	for packages := json.NewDecoder(bytes.NewReader(list)); packages.More(); {
		var s suite
		if err := packages.Decode(&s); err != nil {
			return nil, fmt.Errorf("go list: %w", err)
		}
		for _, file := range slices.Concat(s.TestGoFiles, s.XTestGoFiles) {
			source, err := os.ReadFile(filepath.Join(s.Dir, file))
			if err != nil {
				return nil, err
			}
			for _, match := range guestTest.FindAllSubmatch(source, -1) {
				if wanted.Match(match[1]) {
					s.tests = append(s.tests, string(match[1]))
				}
			}
		}
		if len(s.tests) > 0 {
			suites = append(suites, s)
		}
	}
	return suites, nil
}

// script is what the guest runs. The suites share one deadline, so each gets the time that is left.
func (j job) script(m machine, dir string, suites []suite) []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "export ISERCTL_TEST_BINARY=%s\nstatus=0\n", quote(filepath.Join(dir, "iserctl")))
	for i, s := range suites {
		tests := m.share(s)
		if len(tests) == 0 {
			continue
		}
		pattern := "^(" + strings.Join(tests, "|") + ")$"
		if _, subtests, ok := strings.Cut(j.pattern, "/"); ok {
			pattern += "/" + subtests
		}
		fmt.Fprintf(&b, "left=$((%d - SECONDS))\n", int(j.timeout.Seconds()))
		fmt.Fprintf(&b, "cd %s && %s -t -p %s %s -test.v=test2json -test.paniconexit0 -test.run=%s -test.timeout=$((left > 0 ? left : 1))s || status=1\n",
			quote(s.Dir), quote(filepath.Join(dir, "test2json")), quote(s.ImportPath), quote(testBinary(dir, i)), quote(pattern))
	}
	b.WriteString("exit $status\n")
	return b.Bytes()
}

// quote makes s one word for the shell.
func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
