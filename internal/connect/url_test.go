package connect

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

func mustParse(t *testing.T, text string) URL {
	t.Helper()
	u, err := ParseURL(text)
	if err != nil {
		t.Fatalf("ParseURL(%q): %v", text, err)
	}
	return u
}

var spellings = map[string]string{
	"iser://host/iqn.a:b/0":                    "iser://host:3260/iqn.a:b/0",
	" ISER://Host.Example:03261/IQN.A/007\r\n": "iser://host.example:3261/IQN.A/7",
	"iscsi://10.0.0.1:3260,1/t/16640":          "iscsi://10.0.0.1:3260/t/16640",
	"iscsi://host,0/t/1?iser":                  "iser://host:3260/t/1",
	"iscsi://host:3260,-1/t/1":                 "iscsi://host:3260/t/1",
	"iser://[2001:DB8:0::1]:860,1/t/1":         "iser://[2001:db8::1]:860/t/1",
	"iser://[::1]/t/1":                         "iser://[::1]:3260/t/1",
	"iser://2001:db8::1/t/1":                   "iser://[2001:db8::1]:3260/t/1",
	"iser://[fe80::1%eth0.100]:3260/t/1":       "iser://[fe80::1%eth0.100]:3260/t/1",
	"iser://u%s@[fe80::1%eth0]/t/1":            "iser://[fe80::1%eth0]:3260/t/1",
	"iser://[::ffff:10.0.0.1]/t/1":             "iser://10.0.0.1:3260/t/1",
	"iser://h/iqn.a%3Ab/1":                     "iser://h:3260/iqn.a:b/1",
	"iser://h/a%2Fb c+d%0A%25%40/1":            "iser://h:3260/a%2Fb%20c%2Bd%0A%25%40/1",
	"iscsi://host":                             "iscsi://host:3260",
	"iscsi://u%s@host:1/":                      "iscsi://host:1",
}

func TestSpellingsHaveOneCanonicalForm(t *testing.T) {
	for text, want := range spellings {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("ParseURL(%q) = %s, want %s", text, got, want)
		}
	}
}

func TestKeyIgnoresTheCaseOfTheName(t *testing.T) {
	a, b := mustParse(t, "iser://h/IQN.É/1"), mustParse(t, "iser://u%s@H:3260,1/iqn.é/1")
	if a.Key() != b.Key() || a.Target != "IQN.É" {
		t.Errorf("keys %s and %s, name %s", a.Key(), b.Key(), a.Target)
	}
}

func TestCredentialsAreLiteral(t *testing.T) {
	for text, want := range map[string]chap.Credentials{
		"user%pass":       {User: "user", Secret: chap.NewSecret("pass")},
		"user:pass":       {User: "user", Secret: chap.NewSecret("pass")},
		"iqn.a:b%p:a%41/": {User: "iqn.a:b", Secret: chap.NewSecret("p:a%41/")},
		"user":            {User: "user"},
	} {
		if got := mustParse(t, "iser://"+text+"@h/t/0").CHAP; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: wrong credentials for user %q", text, got.User)
		}
	}
}

func TestOptions(t *testing.T) {
	got := mustParse(t, "iscsi://h/t/0?target_user=tu&target_password=a@b=%41&auth=sha3-256"+
		"&header_digest=crc32c&data_digest=none&force_usn=S1&")
	want := URL{
		Scheme: "iscsi", Portal: "h:3260", Target: "t",
		TargetCHAP: chap.Credentials{User: "tu", Secret: chap.NewSecret("a@b=%41")}, Auth: chap.SHA3, HeaderDigest: true, Serial: "S1",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

var malformed = map[string]string{
	"":                          "begin with iser://",
	"u%hunter2@h/t/0":           "begin with iser://",
	"http://u%hunter2@h/t/0":    "begin with iser://",
	"iser:///t/0":               "host is missing",
	"iser://u%hunter2/t/0":      "neither a name",
	"iser://u:hunter2/t/0":      "port",
	"iser://u%a@hunter2@h/t/0":  string(SecretSource),
	"iser://u%a?hunter2@h/t/0":  string(SecretSource),
	"iser://h:0/t/0":            "port",
	"iser://h:65536/t/0":        "port",
	"iser://h:/t/0":             "port",
	"iser://h,hunter2/t/0":      "group tag",
	"iser://[::1/t/0":           "IPv6",
	"iser://[::1]3260/t/0":      "IPv6",
	"iser://[name]/t/0":         "neither a name",
	"iser://[fe80::1%\x1b]/t/0": "neither a name",
	"iser://h/t":                "both needed",
	"iser://h//0":               "is empty",
	"iser://h/t/-1":             "decimal",
	"iser://h/t/0x1":            "decimal",
	"iser://h/t/65536":          "decimal",
	"iser://h/t/0/hunter2":      "decimal",
	"iser://h/t%hunter2/0":      "hex digits",
	"iser://h/t%00Key=1/0":      "UTF-8",
	"iser://h/" + strings.Repeat("n", 224) + "/0": "223 bytes",
	"iser://h/t/0?target_password=a&hunter2":      "option 2",
	"iser://h/t/0?auth=hunter2":                   "md5, sha1",
	"iser://h/t/0?data_digest":                    "crc32c",
	"iser://h/t/0?force_usn=":                     "needs a value",
	"iscsi://h/t/0?iser=0":                        "no value",
	"iser://h/t/0?force_usn=a&force_usn=b":        "twice",
}

func TestBadURLNamesTheCauseAndTheFormButNoSecret(t *testing.T) {
	for text, cause := range malformed {
		_, err := ParseURL(text)
		message := fmt.Sprint(err)
		if KindOf(err) != BadInput || !strings.Contains(message, cause) ||
			!strings.Contains(message, URLForm) || strings.Contains(message, "hunter2") {
			t.Errorf("ParseURL(%q) = %v, want a bad argument that mentions %q", text, err, cause)
		}
	}
}

func TestIncompleteCredentialsAreRefused(t *testing.T) {
	for _, text := range []string{
		"iser://u@h/t/0", "iser://u%@h/t/0", "iser://%s@h/t/0", "iser://u%s@h/t/0?target_user=x",
		"iser://u%s@h/t/0?target_password=x", "iser://h/t/0?target_user=x&target_password=y",
	} {
		if err := mustParse(t, text).checkCredentials(); KindOf(err) != BadInput {
			t.Errorf("%s: error %v, want a bad argument", text, err)
		}
	}
}

func TestSecretNeverPrints(t *testing.T) {
	u := mustParse(t, "iser://u%hunter2@h/t/0?target_password=hunter2")
	text, err := json.Marshal(u)
	if err != nil {
		t.Fatal(err)
	}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		for _, v := range []any{u, &u, u.CHAP, u.CHAP.Secret, struct{ hidden URL }{u}} {
			text = fmt.Appendf(text, verb+"\n", v)
		}
	}
	if bytes.Contains(text, []byte("hunter2")) || !bytes.Contains(text, []byte(chap.Mask)) {
		t.Errorf("got:\n%s", text)
	}
}

func TestSecretSurvivesGob(t *testing.T) {
	want := mustParse(t, "iser://u%hunter2@h/t/0")
	var pipe bytes.Buffer
	var got URL
	if err := gob.NewEncoder(&pipe).Encode(want); err != nil {
		t.Fatal(err)
	}
	if err := gob.NewDecoder(&pipe).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestRedactMasksQuotedArguments(t *testing.T) {
	for _, arg := range []string{
		"iser://u%hunter2@h/t/0", "u:hunter2@h", `--pi=iser://u%"hunter2@x@h`, "iser://h/t/0?target_password=a&hunter2",
	} {
		if got := Redact(fmt.Sprintf("%s and %q", arg, arg), []string{"login", arg}); strings.Contains(got, "hunter2") {
			t.Errorf("got %s", got)
		}
	}
	const path = "/home/a@example.com/disk.sock"
	if got := Redact(path, []string{path}); got != path {
		t.Errorf("got %s, want the path unchanged", got)
	}
}

func FuzzParseURL(f *testing.F) {
	for _, seeds := range []map[string]string{spellings, malformed} {
		for text := range seeds {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		u, err := ParseURL(text)
		if err != nil {
			if message := err.Error(); printable.Line(message) != message {
				t.Fatalf("the error %q does not print", message)
			}
			return
		}
		want := URL{Scheme: u.Scheme, Portal: u.Portal, Target: u.Target, LUN: u.LUN}
		canonical := u.String()
		if got := mustParse(t, canonical); got != want || printable.Line(canonical) != canonical {
			t.Fatalf("%q reads back as %#v, want %#v", canonical, got, want)
		}
	})
}

func TestTargetURLNeedsNoLUN(t *testing.T) {
	for text, want := range map[string]string{
		"iser://h/t": "iser://h:3260/t/0", "iser://h/t/": "iser://h:3260/t/0", "iser://h/t/4": "iser://h:3260/t/4",
		"iscsi://h/t?iser": "iser://h:3260/t/0", "iser://h/t?target_user=a@b": "iser://h:3260/t/0", "iser://h": "iser://h:3260",
	} {
		if u, err := ParseTargetURL(text); err != nil || u.String() != want {
			t.Errorf("%s: got %v, %v", text, u, err)
		}
	}
}
