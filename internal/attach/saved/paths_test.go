package saved

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/connect"
)

func describePaths(a Attachment) (text string) {
	for _, p := range a.Options.Paths() {
		text += fmt.Sprintln(p.Shareable(), p.CHAP.User, p.CHAP.Secret.Reveal())
	}
	return text
}

func TestPathsOpenWithTheirSecretsAndAreWrittenAsTheyWereRead(t *testing.T) {
	kept, err := os.ReadFile("testdata/version-1-paths.toml")
	if err != nil {
		t.Fatal(err)
	}
	a, err := decode("f", kept)
	const want = `iser://192.0.2.7:3260/iqn.2003-01.com.example:a/4?bind=eth0 alice correct-horse-battery
iser://192.0.2.7:3260/iqn.2003-01.com.example:a/4?bind=192.0.2.2 alice correct-horse-battery
iser://192.0.2.8:3260/iqn.2003-01.com.example:b/5 bob staple@horse?battery
`
	if o := a.Options; err != nil || a.Problem != nil || describePaths(a) != want || o.PathPolicy != connect.PathSpread || o.PingInterval != connect.PingOff {
		t.Errorf("got %v, %v, %+v\n%s", err, a.Problem, o, describePaths(a))
	}
	if got, err := encode(a); err != nil || string(got) != string(kept) {
		t.Errorf("got %v:\n%s", err, got)
	}
}

func TestSecretInTheURLOfAPathIsKeptApartAndCountsAsExposed(t *testing.T) {
	d := Dir(t.TempDir())
	if err := os.WriteFile(d.Path("f"), []byte("version = 1\nurl = 'iser://a/t/0'\nportals = ['iser://bob%horse@b/u/0']"), 0o644); err != nil {
		t.Fatal(err)
	}
	_ = os.Chmod(d.Path("f"), 0o644) // whatever the umask
	a, err := d.Load("f")
	if err != nil || !a.Exposed || strings.Contains(fmt.Sprintf("%+v", a), "horse") || !strings.HasSuffix(describePaths(a), "/u/0 bob horse\n") {
		t.Errorf("got %v, %+v", err, a)
	}
}

func TestSecretsOfNoPathAreAProblem(t *testing.T) {
	a, err := decode("f", []byte("version = 1\nurl = 'iser://a/t/0'\nportals = ['b']\n[portal_chap.c]\nuser = 'bob'\nsecret = 'horse'"))
	if err != nil || !strings.HasPrefix(fmt.Sprint(a.Problem), "f:3: a [portal_chap] table") {
		t.Errorf("got %v, %v", err, a.Problem)
	}
}
