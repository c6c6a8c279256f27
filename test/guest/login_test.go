//go:build guest

package guest

import (
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// over adds the provider to a command line, if the portal takes one.
func over(portal string, args ...string) []string {
	if strings.HasPrefix(portal, "iser:") {
		return append(args, "--provider", "iwarp")
	}
	return args
}

func TestGuestCHAPAndDiscoveryOnLIO(t *testing.T) {
	r := harness.New(t)
	lio := peer.StartLIO(t, peer.FileStore(t, emptyImage(t, r, 1<<20)))
	lio.Set("attrib/authentication", "1")
	lio.Set("auth/userid", "alice")
	lio.Set("auth/password", "alice-secret-1")
	oneWay := []string{"user = alice", "secret = alice-secret-1"}
	lio.Make("np/127.0.0.1:3299")
	portals := []string{"iser://" + lio.AddPortal(peer.SIW(t)), "iscsi://127.0.0.1:3299"}
	lun := "/" + lio.Name + "/0"

	// discover logs in for the list and then to the target, all in one short process.
	// LIO lists both portals, and each speaks only one of the transports.
	discover := func(portal, options string, args ...string) {
		t.Helper()
		args = over(portal, append([]string{"discover", portal + options}, args...)...)
		if got := r.Run(args...); got.Stdout != portal+lun+options+"\n" {
			t.Errorf("%v printed %q and %s", args, got.Stdout, got.Stderr)
		}
	}
	for _, portal := range portals {
		discover(portal, "", "--chap-file", r.SecretFile(oneWay...))
	}
	refuse := func(portal, words, secrets string) {
		t.Helper()
		r.Refused(24, words, over(portal, "login", portal+lun, "--nbd-socket", r.Path("nbd.sock"), "--chap-file", secrets)...)
	}
	for _, portal := range portals {
		refuse(portal, "the initiator's CHAP proof failed", r.SecretFile("user = alice", "secret = wrong-secret-1"))
	}

	lio.Set("auth/userid_mutual", "array")
	lio.Set("auth/password_mutual", "array-secret-2")
	mutual := r.SecretFile(append(oneWay, "target_user = array", "target_secret = array-secret-2")...)
	for _, portal := range portals {
		for _, algorithm := range harness.CHAPAlgorithms {
			discover(portal, "?auth="+algorithm, "--chap-file", mutual, "--no-discovery-auth")
		}
	}
	// Not over iSER, where LIO takes no other login for 15 s after one was abandoned.
	refuse(portals[1], "the target's CHAP proof failed", r.SecretFile(append(oneWay, "target_user = array", "target_secret = wrong-secret-2")...))

	disk, data := r.LoginSocket(portals[0]+lun, "--chap-file", mutual).Open(), harness.Random(1, 8192)
	disk.Write(0, data)
	disk.Expect(0, data)
}
