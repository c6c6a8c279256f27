package e2e

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// claimedSuites are the suites of iscsi-test-cu for what docs/target-protocol.md lists as supported.
var claimedSuites = strings.Fields(`Inquiry Mandatory ModeSense6 TestUnitReady StartStopUnit ReportSupportedOpcodes
	Read6 Read10 Read12 Read16 ReadCapacity10 ReadCapacity16 Write10 Write12 Write16 GetLBAStatus Unmap WriteSame10 WriteSame16
	PrinReadKeys PrinServiceactionRange PrinReportCapabilities ProutRegister ProutReserve ProutClear ProutPreempt
	iSCSIcmdsn iSCSIdatasn iSCSIResiduals iSCSITMF MultipathIO`)

var (
	// unclaimed tests are in those suites, but send a command that the target lacks.
	unclaimed = regexp.MustCompile(`^(MultipathIO\.CompareAndWrite|iSCSIResiduals\.WriteVerify)`)
	// inapplicable tests need another kind of LUN: one with a changeable write protection, a removable
	// medium, physical blocks larger than the logical ones, or a WRITE SAME that takes a count of 0.
	inapplicable = regexp.MustCompile(`^(ModeSense6\.Control-SWP|StartStopUnit\.Simple|` +
		`WriteSame1[06]\.(UnmapUnaligned|InvalidDataOutSize|ZeroBlocks|UnmapUntilEnd))$`)
	// protectField tests check nothing on a LUN with PI.
	protectField = regexp.MustCompile(`\.(Read|Write)Protect$`)

	// skipWords are how the tool admits that a test it calls passed has left something out.
	skipWords = regexp.MustCompile(`\[SKIPPED\].*|is not changeable|does not support|No tests for`)
	verdict   = regexp.MustCompile(`(?m)(?:^|\.\.\.)(passed|FAILED)`)
	testCount = regexp.MustCompile(`(?m)^ +tests +\d+ +(\d+) `)
)

// cuTest is one test of iscsi-test-cu.
type cuTest struct {
	suite, name string // the name includes the suite
	failed      bool
	skips       []string
	output      string
}

// runConformance runs the tool with two sessions to the LUN, and accounts for every test that it ran.
func runConformance(t *testing.T, target *harness.Target, selection string) (tests []cuTest) {
	url := target.TCPURL()
	out := harness.Start(t, exec.Command("iscsi-test-cu", "--dataloss", "--test="+selection, url, url)).Wait().Stdout
	for _, suite := range strings.Split(out, "\nSuite: ")[1:] {
		parts := strings.Split(suite, "  Test: ")
		for _, text := range parts[1:] {
			suite, end := strings.Fields(parts[0])[0], verdict.FindStringSubmatch(text)
			tests = append(tests, cuTest{
				suite: suite, name: suite + "." + strings.Fields(text)[0], output: text,
				failed: end == nil || end[1] != "passed", skips: skipWords.FindAllString(text, -1),
			})
		}
	}
	if m := testCount.FindStringSubmatch(out); m == nil || m[1] != strconv.Itoa(len(tests)) || len(tests) == 0 {
		t.Fatalf("found %d tests in:\n%s", len(tests), out)
	}
	return tests
}

// The tool has no room for the 32-byte CDBs of type 2, and some of its tests take a block for 512 bytes.
func TestHeavyLibiscsiFindsNoFaultInACommandThatWeClaim(t *testing.T) {
	harness.Need(t, "iscsi-test-cu")
	t.Parallel()
	for piType := range 2 {
		f := harness.Format{BlockSize: 512, PIType: piType}
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			newRig := harness.New
			if piType == 0 { // the detector sees the same commands with PI
				newRig = harness.NewWithoutRaceDetector
			}
			target := newRig(t).StartTarget(f, 64<<20, "--tcp-listen", "127.0.0.1:0")
			var passed, skipped, unsupported int
			ran := make(map[string]bool)
			for _, test := range runConformance(t, target, "ALL") {
				switch {
				case !slices.Contains(claimedSuites, test.suite), unclaimed.MatchString(test.name):
					unsupported++
				case test.failed:
					t.Errorf("%s.%s", test.suite, test.output)
				case inapplicable.MatchString(test.name), piType != 0 && protectField.MatchString(test.name):
					skipped++
				case len(test.skips) > 0:
					t.Errorf("%s did not run in full: %q", test.name, test.skips)
				default:
					passed++
					ran[test.suite] = true
				}
			}
			for _, suite := range claimedSuites {
				if !ran[suite] {
					t.Errorf("no test of %s passed", suite)
				}
			}
			t.Logf("%d passed, %d skipped as inapplicable, %d in suites that we do not claim", passed, skipped, unsupported)
		})
	}
}

func TestLibiscsiCannotChangeAReadOnlyLUN(t *testing.T) {
	harness.Need(t, "iscsi-test-cu")
	t.Parallel()
	target := harness.New(t).StartTarget(harness.DefaultFormat, 64<<20, "--tcp-listen", "127.0.0.1:0", "--read-only")
	lacking := regexp.MustCompile(`(COMPAREANDWRITE|ORWRITE|WRITEVERIFY1\d) is not implemented`)
	for _, test := range runConformance(t, target, "ALL.ReadOnly") {
		if test.failed || len(slices.DeleteFunc(test.skips, lacking.MatchString)) > 0 {
			t.Error(test.output)
		}
	}
}
