package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const warning = "[    9.5] WARNING: CPU: 1 PID: 7 at siw_cm.c:440 siw_cep_put+0x121/0x130 [siw]"

// The stand-in for QEMU runs the guest's script on the host. That for test2json goes by
// each test's name, and like Go it runs the parallel tests last.
var standIns = map[string]string{
	"test/lab/prepare": `echo "${0%/*}"; : >"${0%/*}.lock"; : >"${0%/*}/initrd.cpio"`,
	"cpio":             `cat >/dev/null`,
	"qemu-system-x86_64": `
		[[ $* =~ file:([^ ]*)/console ]] && export RUN=${BASH_REMATCH[1]}
		touch "$RUN/started" "$RUN/console"
		bash "$RUN/script" >>"$RUN/output"
		status=$?
		[ -s "$RUN/console" ] || echo $status >"$RUN/status"`,
	"test2json": `
		package=$3
		event() { echo "{\"Action\":\"$1\",\"Package\":\"$package\",\"Test\":\"$2\"}"; }
		[[ $* =~ \^\((.*)\) ]] && tests=${BASH_REMATCH[1]//|/ }
		[[ $tests != *NeverStarts* ]] || exit 1
		event start
		for test in $tests; do
			event run $test
			case $test in
			*Parallel) event pause $test; waiting=$test ;;
			*Panics) event fail $test; event fail; exit 1 ;;
			*Reboots) if [ -e "$RUN/before-boot" ]; then event fail $test; else touch "$RUN/next-boot"; event pass $test; fi ;;
			*Warns)
				{ printf '%s\r\n' '` + warning + `'; seq 130; echo '[    9.6] Kernel panic - not syncing'; } >"$RUN/console"
				kill -9 $PPID; exit ;;
			*) event pass $test ;;
			esac
		done
		[ -z "$waiting" ] || { event cont $waiting; event pass $waiting; }
		event pass`,
}

// runWithStandIns runs one package for each list of tests through the real test/lab/boot, and returns the report.
func runWithStandIns(ctx context.Context, t *testing.T, packages ...string) string {
	t.Helper()
	dir := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(os.CopyFS(filepath.Join(dir, "test/lab"), os.DirFS("../lab")))
	for name, script := range standIns {
		check(os.WriteFile(filepath.Join(dir, name), []byte("#!/usr/bin/env bash\n"+script+"\n"), 0o700))
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	var suites []suite
	for i, tests := range packages {
		s := suite{ImportPath: string(rune('p' + i)), Dir: dir, tests: strings.Fields(tests)}
		s.Module.Dir = dir
		suites = append(suites, s)
	}
	var out strings.Builder
	tally := newTally(&out, false)
	job{timeout: time.Minute}.runOn(ctx, tally, plainGuest, dir, suites)
	tally.summarize()
	return out.String()
}

func TestEveryTestGetsItsTurnAfterAGuestDies(t *testing.T) {
	for _, tc := range []struct {
		name     string
		packages []string
		boots    int
		summary  string
	}{
		{"all pass", []string{"A Parallel", "B"}, 1, "3 passed, 0 failed"},
		{"the kernel warns", []string{"A Parallel Warns B", "C"}, 2,
			"FAIL  p: did not finish\nFAIL  p Warns: did not finish\nFAIL  the guest died: " + warning + "\n4 passed, 3 failed"},
		{"a test panics", []string{"Parallel Panics A"}, 2, "FAIL  p Panics: failed\n2 passed, 1 failed"},
		{"a test fails after its reboot", []string{"Reboots"}, 1, "FAIL  p Reboots: failed\n1 passed, 1 failed"},
		{"a boot gets no further", []string{"NeverStarts A", "B"}, 2, "FAIL  p: did not run NeverStarts, A\n1 passed, 3 failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := runWithStandIns(t.Context(), t, tc.packages...)
			if strings.Count(got, "booting") != tc.boots || !strings.HasSuffix(got, "\n"+tc.summary+"\n") {
				t.Errorf("want %d boots and the summary\n%s\nin:\n%s", tc.boots, tc.summary, got)
			}
		})
	}
}

func TestNoGuestBootsAfterAnInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if got := runWithStandIns(ctx, t, "A"); strings.Contains(got, "booting") || strings.Contains(got, "canceled") {
		t.Errorf("the report is:\n%s", got)
	}
}
