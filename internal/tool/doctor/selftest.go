package doctor

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/version"
	"github.com/iserctl/iserctl/internal/tool/selftest"
)

// selfTestChecks come before the self-test, and end at their first failure.
var selfTestChecks = []check{
	step("rdma-libraries", (*exam).rdmaLibraries),
	step("rdma-devices", (*exam).rdmaDevices),
	step("locked-memory", (*exam).lockedMemory),
	step("device", (*exam).pickAdapter),
}

// SelfTestReport is meant to be passed on, so it does not identify the host.
// Scripts rely on its JSON form.
type SelfTestReport struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitzero"`
	Kernel   string `json:"kernel"`
	Arch     string `json:"arch"`
	RDMACore string `json:"rdma_core,omitzero"`

	Checks []Finding `json:"checks"`
	// Device is nil, and Modes empty, if a check failed.
	Device *Adapter        `json:"device,omitzero"`
	Modes  selftest.Result `json:"modes"`
}

// SelfTest runs the conformance cases over the device that r names, or else over the
// likeliest. It calls starting before the first case. The error has the exit code.
func SelfTest(ctx context.Context, r *Request, starting func(port string)) (SelfTestReport, error) {
	e := &exam{Request: r, machine: thisMachine(), needsRDMA: true}
	report, err := e.prepareSelfTest(ctx)
	if err != nil {
		return report, err
	}
	starting(printable.Line(e.adapter.name))
	report.Modes, err = selftest.Run(ctx, e.adapter.addr)
	return report, cmp.Or(err, report.Modes.Err())
}

// verbsLibrary finds rdma-core's release in a file name such as libibverbs.so.1.14.44.0.
var verbsLibrary = regexp.MustCompile(`/libibverbs\.so\.1\.\d+\.(\d+\.\d+)`)

func (e *exam) prepareSelfTest(ctx context.Context) (SelfTestReport, error) {
	report := SelfTestReport{Kernel: printable.Line(e.text("/proc/sys/kernel/osrelease")), Arch: runtime.GOARCH, Modes: selftest.Result{}}
	report.Version, report.Commit = version.Get()
	err := e.runAll(ctx, selfTestChecks, func(f Finding) { report.Checks = append(report.Checks, f) })
	if match := verbsLibrary.FindStringSubmatch(e.text("/proc/self/maps")); match != nil {
		report.RDMACore = match[1]
	}
	if err != nil { // nothing is worth sending, and the fix needs the real names
		return report, err
	}
	for i := range report.Checks {
		report.Checks[i].Detail = selftest.Anonymous(report.Checks[i].Detail)
	}
	report.Device = e.describe(e.adapter.port)
	return report, nil
}

// Text returns the report, with its checks as format makes them.
func (r SelfTestReport) Text(format func(Finding) string) string {
	var text strings.Builder
	fact := func(name string, values ...string) {
		if value := strings.TrimSpace(strings.Join(values, " ")); value != "" {
			fmt.Fprintf(&text, "%-11s%s\n", name, value)
		}
	}
	fact("iserctl", r.Version, r.Commit)
	fact("kernel", r.Kernel, r.Arch)
	fact("rdma-core", r.RDMACore)
	if d := r.Device; d != nil {
		fact("device", d.Port, d.PCIID, d.Board)
		fact("driver", d.Driver)
		fact("firmware", d.Firmware)
		fact("link", d.Transport, d.Rate)
	}
	text.WriteString("\n")
	for _, f := range r.Checks {
		text.WriteString(format(f))
	}
	if len(r.Modes) > 0 {
		text.WriteString("\n" + r.Modes.String())
	}
	return text.String()
}
