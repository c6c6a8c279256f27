package chap

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

const plainFile = "user = alice\nsecret = correct-horse\ntarget_user = array\ntarget_secret = a#b;c=d e\n"

var savedFiles = map[string]string{
	"plain":          plainFile,
	"CRLF and BOM":   "\uFEFF" + strings.ReplaceAll(plainFile, "\n", "\r\n"),
	"UTF-16":         "\xff\xfe" + strings.Join(strings.Split(plainFile, ""), "\x00") + "\x00",
	"spacing":        "\n\tUser=alice \n\n SECRET\t=\tcorrect-horse\ntarget_user=array\ntarget_secret=a#b;c=d e",
	"comments":       "# a\n  ; b\n" + strings.ReplaceAll(plainFile, "\n", " # it's \"c\"\n"),
	"quotes":         "user = 'alice'\nsecret = \"correct-horse\" # \"c\"\ntarget_user = array\ntarget_secret = \"a#b;c=d e\"",
	"no-break space": "user\u00a0=\u00a0'alice'\nsecret=correct-horse\u00a0#c\ntarget_user=array\ntarget_secret=a#b;c=d e",
	"any order":      "target_secret = a#b;c=d e\nsecret = correct-horse\ntarget_user = array\nuser = alice\n",
}

func TestFileIsReadHoweverItWasSaved(t *testing.T) {
	want := File{[]Credentials{alice}, Credentials{"array", NewSecret("a#b;c=d e")}}
	for how, content := range savedFiles {
		if got, err := parseFile("f", []byte(content)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", how, got, err)
		}
	}
}

func TestFileListsSeveralUsersAndQuotesAreLiteral(t *testing.T) {
	got, err := parseFile("f", []byte("user=alice\nsecret=correct-horse\nuser=bob\nsecret=' #\\n\" '"))
	if want := []Credentials{alice, {"bob", NewSecret(` #\n" `)}}; err != nil || !reflect.DeepEqual(got.Users, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

var badFiles = map[string]string{
	"# nothing":                                                    `f has no "user`,
	"user=a\r\nsecert=hunter2":                                     "f:2: unknown key",
	"user=a\n\nhunter2==":                                          "f:3: unknown key",
	"user=a\nsecret = #hunter2":                                    "f:2: secret has no value",
	"user=a\nsecret=\"hunter2":                                     "f:2: the quotes",
	"user=a\nuser=b\nsecret=hunter2":                               "f:2: the user on line 1",
	"secret=hunter2":                                               "f:1: CHAP needs both",
	"user=a\x00b\nsecret=hunter2":                                  "f:2: a CHAP user must",
	"user=a\nsecret=hunter2\nuser=a\nsecret=x":                     "f:4: this user is listed twice",
	"user=a\nsecret=x\ntarget_secret=hunter2":                      "f:3: CHAP needs both",
	"target_secret=hunter2\ntarget_secret=hunter2":                 "f:2: target_secret is given twice",
	"user=a\nsecret=hunter2\ntarget_user=b\ntarget_secret=hunter2": "f:4: the initiator's and the target's CHAP secrets must differ",
}

func TestBadFileIsRefusedByLineWithoutItsSecret(t *testing.T) {
	for content, want := range badFiles {
		_, err := parseFile("f", []byte(content))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %s, want %s", content, got, want)
		}
	}
}

func TestFileThatOthersCanReadGetsAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secrets")
	if err := os.WriteFile(path, []byte(plainFile), 0o600); err != nil {
		t.Fatal(err)
	}
	for mode, want := range map[os.FileMode]int{0o600: 0, 0o400: 0, 0o640: 1, 0o604: 1, 0o602: 1} {
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
		if _, warnings, err := ReadFile(path); err != nil || len(warnings) != want {
			t.Errorf("mode %v: got %q, %v", mode, warnings, err)
		}
	}
}

func FuzzFile(f *testing.F) {
	for _, content := range savedFiles {
		f.Add([]byte(content))
	}
	for content := range badFiles {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		file, _ := parseFile("f", content)
		for _, c := range file.Users {
			if !c.IsSet() || c.Check() != nil || c.SameSecret(file.Target) {
				t.Fatalf("unusable credentials for %q", c.User)
			}
		}
	})
}
