package option

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
)

const hostIQN = "iqn.1993-08.org.debian:01:4f2a"

func optionsFor(t *testing.T, url string) Login {
	t.Helper()
	l := Defaults()
	var err error
	if l.URL, err = ParseURL(url); err != nil {
		t.Fatal(err)
	}
	l.InitiatorName = hostIQN
	return l
}

func secretFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secrets")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCredentialsComeFromTheURLThenTheFileThenTheEnvironment(t *testing.T) {
	t.Setenv(EnvPrefix+"USERNAME", "env")
	t.Setenv(EnvPrefix+"PASSWORD", "from-env")
	one, two := secretFile(t, "user=a\nsecret=from-a"), secretFile(t, "user=a\nsecret=from-a\nuser=b\nsecret=from-b")
	for _, tc := range []struct{ user, file, want string }{
		{"", "", "env from-env"},
		{"", one, "a from-a"},
		{"b@", two, "b from-b"},
		{"b%from-url@", two, "b from-url"},
		{"", two, "lists 2 users"},
		{"c@", two, "does not list the user"},
		{"", one + ".missing", "no such file"},
	} {
		o := optionsFor(t, "iscsi://"+tc.user+"127.0.0.1/"+hostIQN+"/0")
		o.CHAPFile = tc.file
		warnings, err := o.Resolve()
		got := o.URL.CHAP.User + " " + o.URL.CHAP.Secret.Reveal()
		if err != nil && exit.CodeOf(err) == exit.BadArgument {
			got = err.Error()
		} else if len(warnings) != 1 || !strings.Contains(warnings[0], "shorter than 12 bytes") {
			t.Errorf("%v: the warnings are %q", tc, warnings)
		}
		if !strings.Contains(got, tc.want) {
			t.Errorf("%v: got %s", tc, got)
		}
	}
}

func TestURLWinsOverTheEnvironment(t *testing.T) {
	for _, name := range []string{"USERNAME", "PASSWORD", "TARGET_USERNAME", "TARGET_PASSWORD"} {
		t.Setenv(EnvPrefix+name, name)
	}
	got := optionsFor(t, "iscsi://u@h/t/0?target_password=p")
	want := optionsFor(t, "iscsi://u%PASSWORD@h/t/0?target_user=TARGET_USERNAME&target_password=p")
	if _, err := got.Resolve(); err != nil || !reflect.DeepEqual(got.URL, want.URL) {
		t.Errorf("got %#v, %v", got.URL, err)
	}
}

func TestSettingsHoldNoSecretButTellSecretsApart(t *testing.T) {
	a, b := optionsFor(t, "iser://u%hunter2@h/t/0"), optionsFor(t, "iser://u%hunter3@h/t/0")
	b.Registration = connect.RegistrationAuto
	if got := fmt.Sprintf("%s %s", a.Settings(), a.Settings().Differences(b.Settings())); strings.Contains(got, "hunter") ||
		!strings.HasSuffix(got, " the CHAP credentials") {
		t.Errorf("got %s", got)
	}
}
