//go:build guest

package guest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func TestGuestOpenISCSIDiscoversAndUsesOurTargetWithCHAP(t *testing.T) {
	r := harness.New(t)
	secrets := r.SecretFile("user = alice", "secret = hunter2-of-alice", "target_user = array", "target_secret = hunter2-of-array")
	target := r.StartTarget(harness.DefaultFormat, interopSize, "--listen", peer.SIW(t)+":0", "--provider", "iwarp",
		"--tcp-listen", "127.0.0.1:0", "--chap-file", secrets)
	attach := func(t *testing.T, iface, portal string, settings ...string) string {
		for _, prefix := range []string{"node.session.auth.", "discovery.sendtargets.auth."} {
			settings = append(settings, prefix+"authmethod = CHAP", prefix+"username = alice", prefix+"password = hunter2-of-alice",
				prefix+"username_in = array", prefix+"password_in = hunter2-of-array")
		}
		found, device := peer.KernelDiscover(t, iface, portal, settings...)
		if want := portal + ",1 " + target.Name() + "\n"; found != want {
			t.Errorf("iscsiadm found %q, want %q", found, want)
		}
		return device
	}

	t.Run("TCP", func(t *testing.T) {
		// Small bursts make each larger write use immediate data, unsolicited Data-Out and several R2Ts.
		device := attach(t, "default", strings.Split(target.TCPURL(), "/")[2], "node.session.auth.chap_algs = SHA256",
			"node.conn[0].iscsi.HeaderDigest = CRC32C", "node.conn[0].iscsi.DataDigest = CRC32C",
			"node.conn[0].iscsi.MaxXmitDataSegmentLength = 8192", "node.conn[0].iscsi.MaxRecvDataSegmentLength = 8192",
			"node.session.iscsi.InitialR2T = No", "node.session.iscsi.FirstBurstLength = 16384", "node.session.iscsi.MaxBurstLength = 32768")
		for pattern, want := range map[string]string{
			"iscsi_connection/*/header_digest": "1", "iscsi_connection/*/data_digest": "1",
			"iscsi_session/*/immediate_data": "1", "iscsi_session/*/initial_r2t": "0",
		} {
			paths, _ := filepath.Glob("/sys/class/" + pattern)
			if len(paths) != 1 || string(readFile(t, paths[0])) != want+"\n" {
				t.Errorf("%s is not %s in %v", pattern, want, paths)
			}
		}
		exchange(t, harness.OpenDevice(t, device), target.File)
		harness.Tool(t, "fio", "--name=verify", "--filename="+device, "--ioengine=libaio", "--direct=1", "--iodepth=32", "--rw=randwrite",
			"--bsrange=512-128k", "--verify=crc32c", "--verify_fatal=1", "--verify_backlog=16", "--verify_state_save=0")
	})
	t.Run("iSER", func(t *testing.T) {
		device := attach(t, "iser", target.Portal(), "node.session.auth.chap_algs = SHA3-256")
		exchange(t, harness.OpenDevice(t, device), target.File)
	})
	// The kernel would hide a dropped connection by logging in again.
	target.Stop()
	if log := target.Wait().Stderr; strings.Count(log, "logged out") != 2 || strings.Contains(log, "lost its connection") {
		t.Errorf("the target's log shows more than two sessions that logged out:\n%s", log)
	}
}
