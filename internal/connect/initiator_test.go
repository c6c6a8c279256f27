package connect

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/textfile"
)

const hostIQN = "iqn.1993-08.org.debian:01:4f2a"

func nameFrom(t *testing.T, content string) (string, []error, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "initiatorname.iscsi")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return defaultInitiatorName(path)
}

var savedNames = map[string]string{
	"plain":        "InitiatorName=" + hostIQN + "\n",
	"no newline":   "InitiatorName=" + hostIQN,
	"CRLF and BOM": "\uFEFFInitiatorName=" + hostIQN + "\r\n",
	"CR":           "# a\rInitiatorName=" + hostIQN + "\r",
	"spaces":       "\n\t InitiatorName = " + hostIQN + " \n",
	"lower case":   "initiatorname=" + hostIQN,
	"UTF-16LE":     "\xff\xfe" + strings.Join(strings.Split("InitiatorName="+hostIQN+"\n", ""), "\x00") + "\x00",
	"UTF-16BE":     "\xfe\xff\x00" + strings.Join(strings.Split("InitiatorName="+hostIQN, ""), "\x00"),
	"first with a value": "## DO NOT EDIT\n#InitiatorName=old\nInitiatorAlias=a\nInitiatorName=\n" +
		"InitiatorName=" + hostIQN + "\nInitiatorName=later\n",
}

func TestInitiatorNameIsReadHoweverItWasSaved(t *testing.T) {
	for how, content := range savedNames {
		if name, warnings, err := nameFrom(t, content); name != hostIQN || warnings != nil || err != nil {
			t.Errorf("%s: got %q, %q, %v", how, name, warnings, err)
		}
	}
}

func TestQuotesAndCommentsAreDroppedWithAWarning(t *testing.T) {
	for _, value := range []string{`"` + hostIQN + `"`, `'` + hostIQN + `' # ours`, hostIQN + "; ours"} {
		if name, warnings, err := nameFrom(t, "InitiatorName="+value); name != hostIQN || len(warnings) != 1 || err != nil {
			t.Errorf("%s: got %q, %q, %v", value, name, warnings, err)
		}
	}
}

func TestNameIsGeneratedIfTheFileHasNone(t *testing.T) {
	missing, _, _ := defaultInitiatorName(filepath.Join(t.TempDir(), "none"))
	name, warnings, err := nameFrom(t, "GenerateName=yes\n")
	if name != missing || !standardName.MatchString(name) || warnings != nil || err != nil {
		t.Errorf("got %q and %q, %q, %v", missing, name, warnings, err)
	}
}

func TestUnusableFileIsNotReplacedByAnotherName(t *testing.T) {
	for _, content := range []string{"InitiatorName=a\x00b", strings.Repeat("#", textfile.MaxSize+1)} {
		if name, _, err := nameFrom(t, content); err == nil || !strings.Contains(err.Error(), "give InitiatorName") {
			t.Errorf("got %q, %v", name, err)
		}
	}
}

func TestOnlyOddNamesGetAWarning(t *testing.T) {
	for name, want := range map[string]int{
		hostIQN: 0, "IQN.2001-04.COM.Example": 0, "eui.02004567A425678D": 0, "naa.52004567BA64678D": 0,
		"naa.62004567BA64678D0123456789ABCDEF": 0, "iqn.2001-4.com.example": 1, "disk": 1, "eui.02": 1,
	} {
		if got := NameWarnings("target", name); len(got) != want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestISIDIsStableAndDiffersBetweenLiveSessions(t *testing.T) {
	isid := ISID("/run/a", mustParse(t, "iser://h/t/0"))
	if same := ISID("/run/a", mustParse(t, "iser://H:3260/T/0")); same != isid || isid[0] != 0x80 {
		t.Errorf("got %x and %x, want one ISID of the random format", isid, same)
	}
	for _, other := range [][2]string{{"/run/b", "iser://h/t/0"}, {"/run/a", "iser://h/t/1"}, {"/run/a", "iser://g/t/0"}} {
		if ISID(other[0], mustParse(t, other[1])) == isid {
			t.Errorf("%v has the same ISID", other)
		}
	}
}

func FuzzInitiatorFile(f *testing.F) {
	for _, content := range savedNames {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if name := bareName(findInitiatorName(content)); strings.ContainsAny(name, "\r\n#") {
			t.Fatalf("the name %q runs past its end", name)
		}
	})
}
