package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
)

const (
	aliceLines = "user = alice\nsecret = hunter2-of-alice"
	arrayLines = "target_user = array\ntarget_secret = hunter2-of-array"
)

// bindAccount makes tgt ask for a secret, or with --outgoing prove one. where is
// "--tid", "1" for the target, and nothing for discovery.
func bindAccount(tgt *tgttest.Target, user string, where ...string) {
	tgt.Admin("new", "account", "--user", user, "--password", "hunter2-of-"+user)
	tgt.Admin("bind", "account", append([]string{"--user", user}, where...)...)
}

func withUser(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }

func useAndLeave(a *harness.Attachment) {
	disk, data := a.Open(), harness.Random(1, 8192)
	disk.Write(0, data)
	disk.Expect(0, data)
	a.Logout()
}

func refuseLogin(t *testing.T, r *harness.Rig, code int, words string, args ...string) {
	t.Helper()
	got := r.Refused(code, words, append([]string{"login", "--nbd-socket", r.Path("nbd.sock")}, args...)...)
	if strings.Contains(got.Stdout+got.Stderr, "hunter2") {
		t.Errorf("a secret shows in %q", got.Stdout+got.Stderr)
	}
}

func TestOneWayCHAPOnTGT(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	url := tgt.URL(1)
	bindAccount(tgt, "alice", "--tid", "1")

	useAndLeave(r.LoginSocket(withUser(url, "alice%hunter2-of-alice")))
	useAndLeave(r.LoginSocket(url+"?auth=md5", "--chap-file", r.SecretFile(aliceLines)))
	refuseLogin(t, r, 24, "if it needs CHAP", url)
	refuseLogin(t, r, 24, `the initiator's CHAP proof failed for user "alice"`, withUser(url, "alice%hunter2-is-wrong"))
	refuseLogin(t, r, 24, `the initiator's CHAP proof failed for user "bob"`, withUser(url, "bob%hunter2-of-alice"))
	// tgt means SHA-1 by the number of SHA-256, which is one more reason to offer MD5 first.
	refuseLogin(t, r, 24, "without the auth option", url+"?auth=sha-256", "--chap-file", r.SecretFile(aliceLines))
	refuseLogin(t, r, 24, "no CHAP algorithm of [sha3-256]", url+"?auth=sha3-256", "--chap-file", r.SecretFile(aliceLines))

	r.Env = []string{"LIBISCSI_CHAP_USERNAME=alice", "LIBISCSI_CHAP_PASSWORD=hunter2-of-alice"}
	useAndLeave(r.LoginSocket(url))
}

func TestMutualCHAPOnTGT(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	url, mutual := tgt.URL(1), r.SecretFile(aliceLines, arrayLines)

	refuseLogin(t, r, 24, "the target's CHAP proof failed", url, "--chap-file", mutual)
	bindAccount(tgt, "alice", "--tid", "1")
	refuseLogin(t, r, 24, "no secret of its own", url, "--chap-file", mutual)
	bindAccount(tgt, "array", "--tid", "1", "--outgoing")
	refuseLogin(t, r, 24, "the target's CHAP proof failed: it has another secret", url+"?target_password=hunter2-is-wrong", "--chap-file", mutual)
	useAndLeave(r.LoginSocket(url, "--chap-file", mutual))
}

func TestRepeatedLoginComparesCredentialsAndConnectionOptions(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	bindAccount(tgt, "alice", "--tid", "1")
	url := withUser(tgt.URL(1), "alice%hunter2-of-alice")
	a := r.LoginSocket(url, "--max-transfer", "64KiB")
	if a.Provider != "tcp" {
		t.Errorf("the provider is %q, want tcp", a.Provider)
	}

	same := []string{"login", "--nbd-socket", a.Device, "--max-transfer", "64K"}
	r.Must(append(same, tgt.URL(1), "--chap-file", r.SecretFile(aliceLines))...)
	r.Refused(15, "differs in the CHAP credentials;", append(same, withUser(tgt.URL(1), "alice%hunter2-is-wrong"))...)
	r.Refused(15, "differs in the CHAP credentials;", append(same, tgt.URL(1))...)
	r.Refused(15, "differs in data_digest, --max-transfer;", "login", "--nbd-socket", a.Device, url+"?data_digest=crc32c")
}

func TestSecretsOfAForegroundLoginShowNowhere(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	bindAccount(tgt, "alice", "--tid", "1")
	bindAccount(tgt, "array", "--tid", "1", "--outgoing")
	socket := r.Path("nbd.sock")
	login := r.Start("login", "--foreground", "--nbd-socket", socket,
		withUser(tgt.URL(1), "alice%hunter2-of-alice")+"?target_user=array&target_password=hunter2-of-array")
	var listing string
	login.Await("the attachment", func() bool {
		listing = r.Must("list", "--json").Stdout
		return strings.Contains(listing, `"running"`)
	})

	a := r.List()[0]
	args, err := harness.Proc(t, a.PID).CmdLine()
	must(t, err)
	seen := listing + strings.Join(args, " ")
	for _, path := range []string{a.LogFile, strings.TrimSuffix(a.LogFile, ".log") + ".json"} {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		seen += string(content)
	}
	r.Must("logout", socket)
	if seen += login.Succeed().Stderr; strings.Contains(seen, "hunter2") || !strings.Contains(seen, "iscsi://alice%****") {
		t.Errorf("got %q", seen)
	}
}

// redirect makes target tid send its logins to addr. tgt does so only if the IP
// address is not the one that the login came from.
func redirect(tgt *tgttest.Target, tid, addr string) {
	host, port, _ := strings.Cut(addr, ":")
	for key, value := range map[string]string{"RedirectAddress": host, "RedirectPort": port, "RedirectReason": "Temporary"} {
		tgt.Admin("update", "target", "--tid", tid, "--name", key, "--value", value)
	}
}

func TestRedirectOnTGT(t *testing.T) {
	t.Parallel()
	r, front, back := harness.New(t), tgttest.Start(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	second := strings.Replace(back.Addr, "127.0.0.1", "127.0.0.2", 1)
	back.Admin("new", "portal", "--param", "portal="+second)
	redirect(front, "1", second)
	bindAccount(back, "alice", "--tid", "1")
	useAndLeave(r.LoginSocket(front.URL(1), "--chap-file", r.SecretFile(aliceLines)))

	redirect(back, "1", second)
	refuseLogin(t, r, 5, "redirected more than 8 times", front.URL(1), "--chap-file", r.SecretFile(aliceLines))
}

func TestCHAPAndDiscoveryOnOurTarget(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	mutual := r.SecretFile(aliceLines, arrayLines)
	target := r.StartTarget(harness.DefaultFormat, 1<<20, "--tcp-listen", "127.0.0.1:0", "--chap-file", mutual)
	for _, url := range []string{target.URL, target.TCPURL()} {
		portal := strings.TrimSuffix(url, "/"+target.Name()+"/0")
		for _, algorithm := range harness.CHAPAlgorithms {
			found := r.Must("discover", portal+"?auth="+algorithm, "--chap-file", mutual)
			if found.Stdout != url+"?auth="+algorithm+"\n" || found.Stderr != "" {
				t.Fatalf("discover printed %q and %q", found.Stdout, found.Stderr)
			}
			useAndLeave(r.LoginSocket(strings.TrimSpace(found.Stdout), "--chap-file", mutual))
		}
		useAndLeave(r.LoginSocket(withUser(url, "alice%hunter2-of-alice")))
		refuseLogin(t, r, 24, "if it needs CHAP", url)
		refuseLogin(t, r, 24, "the initiator's CHAP proof failed", withUser(url, "alice%hunter2-is-wrong"))
		refuseLogin(t, r, 24, "the target's CHAP proof failed", url+"?target_password=hunter2-is-wrong", "--chap-file", mutual)
	}
}
