package saved

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

// everyKey is what testdata/version-1.toml holds. That file never changes.
var everyKey = Attachment{Manual: true, Options: option.Login{
	Options: connect.Options{
		URL: connect.URL{
			Scheme: "iscsi", Portal: "192.0.2.7:3260", Target: "iqn.2003-01.com.example:disks", LUN: 4, Auth: chap.SHA256, HeaderDigest: true,
			CHAP:       chap.Credentials{User: "alice", Secret: chap.NewSecret("it's \"odd\" # %@?\n")},
			TargetCHAP: chap.Credentials{User: "array", Secret: chap.NewSecret("correct-horse-battery")},
		},
		InitiatorName: "iqn.2003-01.com.example:host", CHAPFile: "/etc/iserctl/array.chap",
		Provider: "rdma-core", Registration: "window", PIOffload: true, MaxTransfer: 65536, PI: "require", ReadOnly: true,
		Portals: []string{"192.0.2.8:3260", "[2001:db8::1]:3260"}, Queues: 2, Depth: 32,
		LoginTimeout: 15 * time.Second, PingInterval: 10 * time.Second, PingTimeout: time.Minute,
	},
	Device: "/dev/nbd3", Socket: "/run/disk.sock", LogFormat: "json", Force: true,
	Volume: option.Volume{Identity: "naa.60014051234567890123456789abcdef", Serial: "SN 1", PIType: 1},
}}

func sample(t testing.TB) string {
	t.Helper()
	b, err := os.ReadFile("testdata/version-1.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func TestVersion1OpensHoweverItWasSaved(t *testing.T) {
	text := sample(t)
	for name, variant := range map[string]string{
		"as written": text,
		"CRLF":       strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM":        "\uFEFF" + text,
		"spacing":    strings.NewReplacer(" = ", "\t=", "\n", " \n\n  ").Replace(text),
		"comments":   strings.ReplaceAll(text, "\n", " # queues = 9\n"),
	} {
		if got, err := decode("f", []byte(variant)); err != nil || !reflect.DeepEqual(got, everyKey) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamedWithTheirLineAndNoSecret(t *testing.T) {
	const head = "version = 1\nurl = 'iser://h/t/0'\n"
	for text, want := range map[string]string{
		"":                                         `^f: version must be 1`,
		"version = 3\nurl = 5":                     `^f:1: version is 3.*upgrade`,
		"version = 1":                              `^f: url is a bad URL`,
		"version = 1\nurl = 'iser://u%horse@h'":    `^f:2: url names no target`,
		head + "vhost-scsi = '/s'":                 `^f:3: unknown key "vhost-scsi"; the key for that flag is vhost_scsi$`,
		head + "depht = 1":                         `^f:3: unknown key "depht"`,
		head + "[chap]\npassword = 'horse'":        `^f:4: unknown key "chap.password"`,
		head + "[chap]\nsecret = 12horse":          `^f:4: .*quotes`,
		head + "queues = 1\nqueues = 2":            `^f:4: .*once`,
		head + "recovery_timeout = 2m":             `^f:3: .*quotes`,
		head + "recovery_timeout = '2 min'":        `^f:3: recovery_timeout .*unit`,
		head + "recovery_timeout = [120]":          `^f:3: recovery_timeout .*unit`,
		head + "recovery_timeout = nan":            `^f:3: recovery_timeout .*unit`,
		head + "startup = 'yes'":                   `^f:3: startup must be`,
		head + "max_transfer = 'big'":              `^f:3: max_transfer is no size`,
		head + "nbd_socket = 'disk.sock'":          `^f:3: nbd_socket must be an absolute`,
		head + "vhost_blk = 'vm.sock'":             `^f:3: vhost_blk must be an absolute`,
		head + "[volume]\npi_type = 'type horse1'": `^f:4: `,
	} {
		_, err := decode("f", []byte(text))
		if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) || strings.Contains(err.Error(), "horse") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestVersion1IsWrittenAsItWasRead(t *testing.T) {
	if got, err := encode(everyKey); err != nil || string(got) != sample(t) {
		t.Errorf("got %v:\n%s", err, got)
	}
}

func TestValueThatALoginWouldRefuseIsNamedWithItsLine(t *testing.T) {
	long := strings.Repeat("x", 4000)
	for line, want := range map[string]string{
		"pi = 'requre'":                      "pi: want auto, require or off",
		"PI = 'horse'":                       "pi: want",
		"provider = 'tcp'":                   "provider: want auto, iwarp or rdma-core",
		"registration = '" + long + "'":      "registration: ",
		"log_format = 'xml'":                 "log_format: want text or json",
		"queues = 17":                        "queues must be from 1 to 16",
		"depth = -1":                         "depth must be from 1 to 119",
		"max_transfer = '1MiB'":              "max_transfer must be from 4KiB to 512KiB",
		"recovery_timeout = '-1s'":           "recovery_timeout cannot be negative",
		"ping_timeout = '1ms'":               "ping_timeout must be from 100ms to 24h",
		"chap_file = '/" + long + long + "'": "chap_file is longer",
		"isid = '80'":                        "isid: an ISID is 12 hex digits",
		"device = '" + long + "'":            "device: ",
		"portals = ['h', '" + long + ":']":   "portals: ",
		"initiator_name = '" + long + "'":    "initiator_name is longer",
		`nbd_socket = "/a\n"`:                "nbd_socket ",
	} {
		a, err := decode("f", []byte("version = 1\nurl = 'iser://h/t/0'\n"+line))
		got := fmt.Sprint(a.Problem)
		if err != nil || !strings.HasPrefix(got, "f:3: "+want) || len(got) > 400 || strings.Contains(got, "horse") || exit.CodeOf(a.Problem) != exit.BadArgument {
			t.Errorf("%.40s: got %v, %.500s", line, err, got)
		}
	}
}

func TestManyKeysAreRefusedAndAHugeOneIsNotEchoed(t *testing.T) {
	each := func(format string) string {
		var b strings.Builder
		for i := range 10_000 {
			fmt.Fprintf(&b, format, i)
		}
		return b.String()
	}
	huge := strings.Repeat("k", 500_000)
	for _, tc := range [][2]string{
		{each("k%d = 1\n"), "more than 500 keys"},
		{each("[t%d]\n"), "more than 500 keys"},
		{"t = {" + each("k%d = 1, ") + "k = 1}", "more than 500 keys"},
		{"t = [" + each("{k%d = 1}, ") + "]", "more than 500 keys"},
		{each("k%d.") + "k = 1", "more than 500 keys"},
		{huge + " = 1", `f:3: unknown key "` + huge[:64] + `"...;`},
		{"[" + huge + "]\n[" + huge + "]", "f:4: "},
		{each("# k%d = 1\n") + "pi = 1", "f:10003: "},
	} {
		_, err := decode("f", []byte("version = 1\nurl = 'iser://h/t/0'\n"+tc[0]))
		if got := fmt.Sprint(err); !strings.Contains(got, tc[1]) || len(got) > 300 {
			t.Errorf("%.40s: got %.500s", tc[0], got)
		}
	}
}

func TestDefaultThatIsSpelledOutIsNoDifference(t *testing.T) {
	bare, spelled := everyKey, everyKey
	bare.Options.Queues, spelled.Options.Queues, spelled.Options.RecoveryTimeout = 0, 1, connect.DefaultRecoveryTimeout
	if got := bare.Differences(spelled); !slices.Equal(got, []string{"recovery_timeout"}) {
		t.Errorf("they differ in %v", got)
	}
}

func TestAnyTextComesBackAndStaysInItsFile(t *testing.T) {
	text := rapid.OneOf(rapid.StringN(1, 50, 200), rapid.StringMatching(`[./%'"\\ \n\r=\[\]a-]{1,20}`)).
		Filter(func(s string) bool { return connect.CheckName(s) == nil })
	dir := Dir(t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		want := everyKey
		o := &want.Options
		o.URL.Target, o.Volume.Serial = text.Draw(t, "target"), text.Draw(t, "serial")
		o.URL.CHAP.Secret = chap.NewSecret(text.Draw(t, "secret"))
		var err error
		if want.Name, err = dir.Put(want); err != nil {
			t.Fatal(err)
		}
		got, problems := dir.List()
		if problems != nil || !reflect.DeepEqual(got, []Attachment{want}) {
			t.Fatalf("got %+v, %v", got, problems)
		}
		if err := dir.Remove(want.Name); err != nil {
			t.Fatal(err)
		}
	})
}

func TestSecretThatIsNoTextComesBackWhole(t *testing.T) {
	r, dir := everyKey, Dir(t.TempDir())
	const secret = "\xff 100%41"
	r.Options.URL.CHAP.Secret = chap.NewSecret(secret)
	name, err := dir.Put(r)
	if err == nil {
		r, err = dir.Load(name)
	}
	if got := r.Options.URL.CHAP.Secret.Reveal(); err != nil || got != secret {
		t.Errorf("got %q, %v", got, err)
	}
	// Later versions must read this spelling.
	if text, _ := os.ReadFile(dir.Path(name)); !strings.Contains(string(text), "secret = '%FF%20100%2541'") || !strings.Contains(string(text), "escaped = true") {
		t.Errorf("the file is:\n%s", text)
	}
}

func TestPutKeepsARenamedRecordsName(t *testing.T) {
	dir := Dir(t.TempDir())
	write(t, dir.Path("mine"), sample(t))
	if name, err := dir.Put(everyKey); name != "mine" || err != nil {
		t.Errorf("got %q, %v", name, err)
	}
}

func TestPutSparesARecordThatItCannotRead(t *testing.T) {
	dir := Dir(t.TempDir())
	path := dir.Path(nameFor(everyKey.Options.URL))
	write(t, path, "version = 2\n")
	_, err := dir.Put(everyKey)
	if now, _ := os.ReadFile(path); err == nil || string(now) != "version = 2\n" {
		t.Errorf("got %v, and the file is %q", err, now)
	}
}

// A crash can leave a draft, and nothing else: the saved attachment's own file is never written to.
func TestSavingNeverChangesAFileInPlace(t *testing.T) {
	dir := Dir(t.TempDir())
	old := filepath.Join(string(dir), ".old.toml")
	write(t, dir.Path("mine"), sample(t))
	if err := os.Link(dir.Path("mine"), old); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(string(dir), ".draft-1"), sample(t)[:100])
	changed := everyKey
	changed.Options.Queues = 3
	if _, err := dir.Put(changed); err != nil {
		t.Fatal(err)
	}
	if was, _ := os.ReadFile(old); string(was) != sample(t) {
		t.Errorf("the old file became %q", was)
	}
	if got, problems := dir.List(); problems != nil || len(got) != 1 || got[0].Options.Queues != 3 {
		t.Errorf("got %+v, %v", got, problems)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample(f))
	f.Add("version=1\nurl='iser://u%s@h/t/0?force_usn=1'")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := decode("f", []byte(text))
		if err != nil {
			return
		}
		saved, err := encode(r)
		if err != nil {
			return
		}
		if again, err := decode("f", saved); err != nil || again.Options.URL.Key() != r.Options.URL.Key() {
			t.Errorf("%q was saved as %q: %v", text, saved, err)
		}
	})
}

func TestTimeWithoutAUnitIsSeconds(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"30": 30 * time.Second, "'30'": 30 * time.Second, "0.5": time.Second / 2, "'3m'": 3 * time.Minute, "0": 0, "''": connect.DefaultRecoveryTimeout,
	} {
		r, err := decode("f", []byte("version = 1\nurl = 'iser://192.0.2.7/iqn.2003-01.com.example:disks/0'\nrecovery_timeout = "+value))
		if err != nil || r.Problem != nil || r.Options.RecoveryTimeout != want {
			t.Errorf("%s: got %v, %v, %v; want %v", value, r.Options.RecoveryTimeout, err, r.Problem, want)
		}
	}
}
