package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

const libiscsiSize = 4 << 20

// serveForLibiscsi starts a target with mutual CHAP, and returns its TCP portal too.
func serveForLibiscsi(t *testing.T, f harness.Format, tool string) (r *harness.Rig, target *harness.Target, portal string) {
	t.Helper()
	harness.Need(t, tool)
	r = harness.New(t)
	target = r.StartTarget(f, libiscsiSize, "--tcp-listen", "127.0.0.1:0", "--chap-file", r.SecretFile(aliceLines, arrayLines))
	return r, target, strings.Split(target.TCPURL(), "/")[2]
}

func TestLibiscsiGetsInOnlyWithTheRightSecrets(t *testing.T) {
	t.Parallel()
	_, target, portal := serveForLibiscsi(t, harness.DefaultFormat, "iscsi-inq")
	for _, tc := range []struct {
		user, query string
		refusal     string
	}{
		{user: "alice%hunter2-of-alice@"},
		{user: "alice%hunter2-of-alice@", query: "?target_user=array&target_password=hunter2-of-array"},
		{user: "alice%hunter2-of-alice@", query: "?target_user=array&target_password=hunter2-is-wrong", refusal: "CHAP_R"},
		{user: "alice%hunter2-is-wrong@", refusal: "Authentication failure"},
		{refusal: "Authentication failure"},
	} {
		base := "iscsi://" + tc.user + portal
		for want, cmd := range map[string]*exec.Cmd{
			"Vendor:ISERCTL": exec.Command("iscsi-inq", base+"/"+target.Name()+"/0"+tc.query),
			"Target:" + target.Name() + " Portal:" + portal + ",1\n": exec.Command("iscsi-ls", base+"/"+tc.query),
			"Type:DIRECT_ACCESS (Size":                               exec.Command("iscsi-ls", "-s", base+"/"+tc.query),
		} {
			if tc.refusal != "" {
				want = tc.refusal
			}
			got := harness.Start(t, cmd).Wait()
			if (got.Code == 0) != (tc.refusal == "") || !strings.Contains(got.Stdout+got.Stderr, want) {
				t.Errorf("%v exited %d, want %q in:\n%s%s", cmd, got.Code, want, got.Stdout, got.Stderr)
			}
		}
	}
}

func TestQEMUUsesOurTargetOverTCP(t *testing.T) {
	for digest, f := range map[string]harness.Format{"crc32c": harness.DefaultFormat, "none": {BlockSize: 512}} {
		t.Run(f.String()+"-"+digest, func(t *testing.T) {
			t.Parallel()
			r, target, portal := serveForLibiscsi(t, f, "qemu-img")
			options, _ := json.Marshal(map[string]any{"driver": "raw", "file": map[string]any{
				"driver": "iscsi", "transport": "tcp", "portal": portal, "target": target.Name(), "lun": 0, "header-digest": digest,
				"user": "alice", "password-secret": "chap",
			}})
			qemu := func(tool string, args ...string) {
				harness.Tool(t, tool, append(args, "--object", "secret,id=chap,data=hunter2-of-alice", "json:"+string(options))...)
			}
			source, data := r.Path("source"), harness.Random(1, libiscsiSize)
			if err := os.WriteFile(source, data, 0o600); err != nil {
				t.Fatal(err)
			}
			qemu("qemu-img", "convert", "-n", "-W", "-m", "16", "-f", "raw", source)
			qemu("qemu-img", "compare", "-f", "raw", source)
			qemu("qemu-io", "-c", "aio_write -P 7 4k 4k", "-c", "aio_write -P 8 1M 1028k", "-c", "aio_flush",
				"-c", "read -P 7 4k 4k", "-c", "read -P 8 1M 1028k")
			copy(data[4<<10:], bytes.Repeat([]byte{7}, 4<<10))
			copy(data[1<<20:], bytes.Repeat([]byte{8}, 1028<<10))
			if stored, err := os.ReadFile(target.File); err != nil || !bytes.Equal(stored, data) {
				t.Errorf("the target's file differs from what was written (%v)", err)
			}
		})
	}
}
