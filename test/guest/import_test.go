//go:build guest

package guest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// The steps of docs/open-iscsi.md, for LIO at two TCP portals and for our target over iSER.
func TestGuestMovingFromOpenISCSI(t *testing.T) {
	r := harness.New(t)
	image := emptyImage(t, r, 1<<20)
	lio := peer.StartLIO(t, peer.FileStore(t, image))
	lio.Set("attrib/authentication", "1")
	lio.Set("auth/userid", "alice")
	lio.Set("auth/password", "hunter2 of#alice")
	lio.Make("np/127.0.0.1:3297")
	lio.Make("np/127.0.0.1:3298")
	secrets := r.SecretFile("user = bob", "secret = hunter2-of-bob", "target_user = array", "target_secret = hunter2-of-array")
	ours := r.StartTarget(harness.DefaultFormat, 1<<20, "--listen", peer.SIW(t)+":0", "--chap-file", secrets)

	peer.StartKernel(t)
	const auth = "node.session.auth."
	common := []string{"node.startup=automatic", auth + "authmethod=CHAP"}
	alice := slices.Concat(common, []string{auth + "username=alice", auth + "password=hunter2 of#alice", "node.conn[0].iscsi.HeaderDigest=CRC32C,None"})
	kernel := peer.NewKernelNode(t, "default", "127.0.0.1:3297,1", lio.Name, alice...)
	peer.NewKernelNode(t, "default", "127.0.0.1:3298", lio.Name, alice...) // without a tag it gets the old layout
	peer.NewKernelNode(t, "iser", ours.Portal()+",1", ours.Name(), slices.Concat(common, []string{auth + "chap_algs=SHA256",
		auth + "username=bob", auth + "password=hunter2-of-bob", auth + "username_in=array", auth + "password_in=hunter2-of-array"})...)
	t.Cleanup(func() { r.Run("logout", "--all", "--force") })

	lioURL := "iscsi://127.0.0.1:3297/" + lio.Name + "/0"
	var report struct {
		Attachments []struct {
			URL   string
			Flags []string
		}
		Warnings []string
		Commands []string `json:"iscsiadm_commands"`
	}
	t.Run("while the kernel has a LUN", func(t *testing.T) {
		disk := kernel.Login(t)
		r.JSON(&report, "import", "--yes")
		if a := report.Attachments; len(a) != 2 || len(report.Warnings) > 0 || a[0].URL != ours.URL+"?auth=sha-256" ||
			a[1].URL != lioURL+"?header_digest=crc32c" || a[1].Flags[0] != "--portal=127.0.0.1:3298" {
			t.Fatalf("import printed %+v", report)
		}
		r.Refused(28, disk, "restore", lioURL)
		login := []string{"login", "iscsi://alice%hunter2 of#alice@127.0.0.1:3298/" + lio.Name + "/0"}
		r.Refused(28, disk, login...)
		r.Must("logout", strings.TrimSpace(r.Must(append(login, "--force")...).Stdout))
	})
	if t.Failed() {
		return
	}

	harness.Tool(t, "sh", "-ec", strings.Join(report.Commands, "\n"))
	if left := harness.Tool(t, "sh", "-c", "cat $(find /etc/iscsi/nodes -type f)"); strings.Count(left, "node.startup = manual") != 3 {
		t.Errorf("after %q the node records are:\n%s", report.Commands, left)
	}
	var attached []struct{ URL, Device string }
	r.JSON(&attached, "restore")
	files := map[string]string{lioURL: image, ours.URL: ours.File}
	if len(attached) != len(files) {
		t.Fatalf("restore attached %v", attached)
	}
	for i, a := range attached {
		disk, data := harness.OpenDevice(t, a.Device), harness.Random(byte(i), 8192)
		disk.Write(0, data)
		disk.Expect(0, data)
		disk.Close()
		if !bytes.HasPrefix(readFile(t, files[a.URL]), data) {
			t.Errorf("what was written to %s is not in the target's file", a.URL)
		}
	}
	r.Must("logout", "--all")

	t.Run("while the kernel has the first LUN of another tgt", func(t *testing.T) {
		held, other := tgttest.Start(t, tgttest.Disk(t, 1<<20)), tgttest.Start(t, tgttest.Disk(t, 2<<20))
		node := peer.NewKernelNode(t, "default", held.Addr, held.Name)
		disk := node.LoginLUN(t, 1)
		r.Refused(28, disk, "login", held.URL(1))
		r.Must("logout", strings.TrimSpace(r.Must("login", other.URL(1)).Stdout))
	})
}
