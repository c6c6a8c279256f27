package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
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

	binary string
	tests  []string
}

var guestTest = regexp.MustCompile(`(?m)^func (TestGuest\w*)\(`)

// filter returns the suites with only the tests that keep wants, and without those that have none.
func filter(suites []suite, keep func(s suite, test string) bool) (kept []suite) {
	for _, s := range suites {
		s.tests = slices.DeleteFunc(slices.Clone(s.tests), func(test string) bool { return !keep(s, test) })
		if len(s.tests) > 0 {
			kept = append(kept, s)
		}
	}
	return kept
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
	for i := range suites {
		s := &suites[i]
		s.binary = filepath.Join(dir, strconv.Itoa(i)+".test")
		builds = append(builds, []string{"go", "test", "-c", "-vet=off", "-ldflags=-w", "-tags=guest", "-o", s.binary, s.ImportPath})
	}
	if systemdGuest.share(suites) != nil || rebootGuest.share(suites) != nil { // they install the package, which they find beside the binary
		builds = append(builds, []string{"env", "COMPRESSION=none", filepath.Join(root, "packaging", "build"), filepath.Join(dir, "iserctl"), dir, "deb"})
	}
	for _, args := range builds {
		if err := command(ctx, args[0], args[1:]...).Run(); err != nil {
			return nil, fmt.Errorf("%s: %w", strings.Join(args, " "), err)
		}
	}
	return suites, nil
}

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
