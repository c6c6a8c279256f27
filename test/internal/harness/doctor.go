package harness

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// A Diagnosis is what "iserctl doctor --json" printed.
type Diagnosis struct {
	t        testing.TB
	findings []finding
}

type finding struct{ Check, Status, Detail, Advice, Fix string }

// Doctor runs that command, which must exit with code.
func (r *Rig) Doctor(code int, args ...string) Diagnosis {
	r.t.Helper()
	return ParseDiagnosis(r.t, r.Run(append([]string{"doctor", "--json"}, args...)...), code)
}

// ParseDiagnosis checks the exit code, and that each failure has a fix.
func ParseDiagnosis(t testing.TB, r Result, code int) Diagnosis {
	t.Helper()
	d := Diagnosis{t: t}
	if err := json.Unmarshal([]byte(r.Stdout), &d.findings); err != nil || r.Code != code {
		t.Fatalf("doctor exited %d, want %d (%v): %s%s", r.Code, code, err, r.Stdout, r.Stderr)
	}
	for _, f := range d.findings {
		if f.Status == "failed" && (f.Advice == "" || f.Fix == "") {
			t.Errorf("a failure has no fix: %+v", f)
		}
	}
	return d
}

// Expect looks for a finding of the check with that status and those words, and returns its fix.
func (d Diagnosis) Expect(check, status, words string) (fix string) {
	d.t.Helper()
	i := slices.IndexFunc(d.findings, func(f finding) bool {
		return f.Check == check && f.Status == status && strings.Contains(f.Detail, words)
	})
	if i < 0 {
		d.t.Fatalf("%s is not %s with %q in %+v", check, status, words, d.findings)
	}
	return d.findings[i].Fix
}
