package targetconfig

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/pi"
)

const (
	file   = "/etc/t/target.toml"
	oneLUN = "version = 1\n[[lun]]\nnumber = 0\npath = 'a'\n"
)

func noFlags(string) bool { return false }

func sample(t testing.TB) string {
	content, err := os.ReadFile("testdata/version-1.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func mustDecode(t *testing.T, content string) Config {
	t.Helper()
	c, err := decode(file, []byte(content), Settings{}, noFlags)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func withoutSources(c Config) Config {
	c.Source = Source{}
	for i := range c.LUNs {
		c.LUNs[i].Source = Source{}
	}
	return c
}

func TestVersion1IsReadHoweverItWasSaved(t *testing.T) {
	const state = "/var/lib/iserctl-target"
	want := Config{
		Settings: Settings{
			Name: "iqn.2026-01.com.example:disks", Listen: "192.0.2.7:3260", TCPListen: "192.0.2.7:3261",
			Provider: "rdma-core", CHAPFile: "/etc/t/secrets", MaxConnections: 512, StateDir: state,
		},
		LUNs: []LUN{
			{Path: "/srv/luns/café.img", Create: true, Size: 3 << 29, BlockSize: 4096, PIType: new(pi.Type3), StateDir: state, Users: []string{"alice", "bob"}},
			{Number: 300, Path: "/dev/vg/old", Protect: true, StateDir: "/etc/t/state", Users: []string{}},
			{Number: 7, Path: "/etc/t/golden.img", Size: 1 << 20, PIType: new(pi.None), ReadOnly: true, StateDir: state},
		},
	}
	plain := sample(t)
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for name, content := range map[string]string{
		"as it is": plain, "CRLF": crlf, "CR": strings.ReplaceAll(plain, "\n", "\r"), "BOM": "\ufeff" + crlf, "UTF-16": utf16,
		"no last newline": strings.TrimSpace(plain), "indented": strings.ReplaceAll(plain, "\n", " \n\t"),
		"pasted":        strings.ReplaceAll(plain, " = ", "\u00a0=\u00a0"),
		"single quotes": strings.ReplaceAll(plain, `"`, "'"), "spaced size": strings.Replace(plain, "5GiB", "5\u00a0gib", 1),
	} {
		c := mustDecode(t, content)
		if line := c.LUNs[1].lines["path"]; line != 23 {
			t.Errorf("%s: the second path is on line %d", name, line)
		}
		if got := withoutSources(c); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestInlineTablesAreLUNsToo(t *testing.T) {
	got := withoutSources(mustDecode(t, "version = 1\nlun = [{number = 0, path = 'a'}]"))
	if want := withoutSources(mustDecode(t, oneLUN)); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

var mistakes = map[string]string{
	"":                                      "1: the version is missing",
	"future = 1\nversion = 2":               "2: the version is 2, .* upgrade",
	"version = '1'":                         "1: version must be 1",
	"version = 1\nlisten = hunter2":         "2: this is not TOML",
	"version = 1\nname = “x”":               "2: this is not TOML",
	"version = 1\nname = 'caf\xe9'":         "2: this is not TOML.* UTF-8",
	"version = 1\n\nname = \"open":          "3: this is not TOML",
	"version = 1\nsecret = 'hunter2'":       `2: unknown key "secret"; want one of chap_file,`,
	"version = 1\nTCP-listen = 'a'":         "2: unknown key .*; write tcp_listen",
	"version = 1\nsize = 1":                 "2: size belongs to a LUN",
	"version = 1\nchap_file = ''":           "2: chap_file must be .* not empty",
	"version = 1\nname = {a = 1}":           "2: name cannot hold a table",
	"version = 1\nmax_connections = 0":      "2: max_connections must be a number from 1 to 4096",
	"version = 1\n[lun]\nnumber = 1":        `2: unknown table "lun"; each LUN begins with \[\[lun`,
	"version = 1\nlun = 3":                  "2: each LUN is a table",
	"version = 1\nlun = []\n[[lun]]":        "3: this is not TOML",
	"version = 1\nlun = [\n{number = 1}]":   "3: this LUN has no path",
	"version = 1\n\n[[lun]]\npath = 'a'":    "3: this LUN has no number",
	"version = 1\n[[lun]]\nnumber = 16384":  "3: number must be a number from 0 to 16383",
	"version = 1\n[[lun]]\nnumber = 010":    "3: this is not TOML",
	"version = 1\n[[lun]]\npath = '~/a'":    "3: path must be a path in full",
	"version = 1\n[[lun]]\npath = 'a '":     "3: path must be .* space",
	"version = 1\n[[lun]]\npath = \"a\\n\"": "3: path must be one line",

	oneLUN + "listen = 'a'":                       "5: listen is about the whole target",
	oneLUN + "number = 1":                         "5: number is on line 3 already",
	oneLUN + "user = ['a']":                       `5: unknown key "user"`,
	oneLUN + "users = 'alice'":                    "5: users must be a list",
	oneLUN + "users = ['a', 1]":                   "5: users must be a list",
	oneLUN + "size = '1,5G'":                      "5: size must be",
	oneLUN + "size = 1.5":                         "5: size must be",
	oneLUN + "size = -512":                        "5: size must be",
	oneLUN + "size = 10GiB":                       "5: this is not TOML",
	oneLUN + "size = 99999999999999999999":        "5: this is not TOML",
	oneLUN + "block_size = 520":                   "5: block_size must be 512 or 4096",
	oneLUN + "pi_type = 257":                      "5: pi_type must be a number from 0 to 3",
	oneLUN + "read_only = 'true'":                 "5: read_only must be true or false",
	oneLUN + "create = true":                      "5: create needs a size",
	oneLUN + "[[lun]]\npath = 'b'\nnumber = 0":    "7: LUN 0 is on line 3 already",
	oneLUN + "[[lun]]\nnumber = 1\npath = './/a'": "7: /etc/t/a is LUN 0 already",
}

func TestAnErrorNamesItsLineAndQuotesNoValue(t *testing.T) {
	for content, want := range mistakes {
		_, err := decode(file, []byte(content), Settings{}, noFlags)
		if err == nil || !regexp.MustCompile("^"+file+":"+want).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", content, err, want)
		}
	}
}

func TestTheNumberOfLUNsIsLimited(t *testing.T) {
	content := []byte("version = 1\n")
	for n := range MaxLUNs {
		content = fmt.Appendf(content, "[[lun]]\nnumber = %d\npath = '%[1]d'\n", n)
	}
	if c := mustDecode(t, string(content)); len(c.LUNs) != MaxLUNs {
		t.Errorf("got %d LUNs", len(c.LUNs))
	}
	_, err := decode(file, append(content, "[[lun]]"...), Settings{}, noFlags)
	if want := fmt.Sprintf(":%d: a target has at most 1024 LUNs", 2+3*MaxLUNs); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAFlagThatWasGivenWins(t *testing.T) {
	c, err := decode(file, []byte("version = 1\nname = 'file'\ntcp_listen = 'file'"),
		Settings{Name: "default", Listen: "default", TCPListen: "flag"}, func(flag string) bool { return flag == "tcp-listen" })
	if want := (Settings{Name: "file", Listen: "default", TCPListen: "flag"}); err != nil || c.Settings != want {
		t.Errorf("got %+v, %v", c.Settings, err)
	}
	if got := c.Explain("listen", errors.New("give --tcp-listen a port")); got.Error() != "give --tcp-listen a port" {
		t.Errorf("got %v", got)
	}
}

func TestAnErrorAboutAFlagNamesItsKeyAndLine(t *testing.T) {
	l := mustDecode(t, sample(t)).LUNs[0]
	got := l.Explain("path", exit.Errorf(exit.Busy, "a--size is odd; leave out --read-only and --block-size, or use --force"))
	if want := file + ":17: a--size is odd; leave out read_only and block_size, or use --force"; got.Error() != want || exit.CodeOf(got) != exit.Busy {
		t.Errorf("got %v, with code %d", got, exit.CodeOf(got))
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample(f))
	for content := range mistakes {
		f.Add(content)
	}
	located := regexp.MustCompile("^" + file + `:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, content string) {
		c, err := decode(file, []byte(content), Settings{}, noFlags)
		if err != nil && !located.MatchString(err.Error()) {
			t.Errorf("no line in %v", err)
		}
		for _, l := range c.LUNs {
			if !strings.HasPrefix(l.Path, "/") || l.Size < 0 {
				t.Errorf("got %+v", l)
			}
		}
	})
}

func TestTheShippedExampleIsRightWithAndWithoutItsComments(t *testing.T) {
	content, err := os.ReadFile("../../../packaging/target/target.toml")
	if err != nil {
		t.Fatal(err)
	}
	uncommented := regexp.MustCompile(`(?m)^#(\S)`).ReplaceAllString(string(content), "$1")
	if as, all := mustDecode(t, string(content)), mustDecode(t, uncommented); len(as.LUNs) != 0 || len(all.LUNs) != 2 {
		t.Errorf("got %+v and %+v", as, all)
	}
}
