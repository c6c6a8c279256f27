// Package harness drives the iserctl binary as a user would, for the end-to-end
// tests on the host and for the tests in the guest. Whatever a test starts is
// stopped when it ends, and the test fails if anything is left behind.
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// binaryEnv names a ready-made binary. The guest has no compiler, so its runner sets this.
const binaryEnv = "ISERCTL_TEST_BINARY"

var (
	buildDirs sync.Map // each folder is a key
	// binary has the race detector if the tests have it, and plainBinary never.
	binary      = sync.OnceValues(func() (string, error) { return build(hasRaceDetector()) })
	plainBinary = sync.OnceValues(func() (string, error) { return build(false) })
	skipped     sync.Map // by the name of each skipped test, the tool that it lacks
)

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	code := m.Run()
	for dir := range buildDirs.Range {
		os.RemoveAll(dir.(string))
	}
	if !testing.Verbose() {
		reportSkips()
	}
	os.Exit(code)
}

// Need skips the test unless the tool is installed.
func Need(t testing.TB, tool string) {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		skipped.Store(t.Name(), tool)
		t.Skipf("%s is not installed; \"make test\" installs it", tool)
	}
}

// reportSkips tells whoever ran plain "go test ./..." what that did not cover. The go command
// drops the output of a package that passes, so this goes to that command's own standard error.
func reportSkips() {
	var lines []string
	for test, tool := range skipped.Range {
		lines = append(lines, fmt.Sprintf("skipped: %s, which needs %s\n", test, tool))
	}
	slices.Sort(lines)
	lines = append(lines, "skipped: the tests that need the QEMU guest; \"make test-guest\" runs them\n")

	out := os.Stderr
	parent := fmt.Sprintf("/proc/%d/fd/2", os.Getppid())
	// In a regular file, the go command would write over these lines.
	if info, err := os.Stat(parent); err == nil && !info.Mode().IsRegular() {
		if f, err := os.OpenFile(parent, os.O_WRONLY, 0); err == nil {
			defer f.Close()
			out = f
		}
	}
	fmt.Fprint(out, strings.Join(lines, ""))
}

func hasRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// build compiles iserctl.
func build(race bool) (string, error) {
	if path := os.Getenv(binaryEnv); path != "" {
		return path, nil
	}
	gomod, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(gomod)))
	dependOn(root)
	buildDir, err := os.MkdirTemp("", "iserctl-build-")
	if err != nil {
		return "", err
	}
	buildDirs.Store(buildDir, nil)
	out, err := exec.Command("go", "build", "-C", root, fmt.Sprint("-race=", race), "-ldflags=-w", "-o", buildDir, "./cmd/iserctl").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return filepath.Join(buildDir, "iserctl"), nil
}

// dependOn lists every folder of the source. The go command notes what a test reads,
// and would otherwise repeat a cached result after the product has changed.
func dependOn(root string) {
	_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && path != root && d.IsDir() && strings.HasPrefix(d.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
}
