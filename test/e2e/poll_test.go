package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// awake counts the looks, of 20, at which the process has a thread that can run.
// Unlike its CPU time, that does not depend on how busy the machine is.
func awake(t *testing.T, pid int) (n int) {
	for range 20 {
		threads, err := procfs.AllThreads(pid)
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(threads, func(p procfs.Proc) bool { s, _ := p.Stat(); return s.State == "R" }) {
			n++
		}
		time.Sleep(time.Millisecond)
	}
	return n
}

func TestPollingEndsStayAwakeOnlyWhileTheyAreConnected(t *testing.T) {
	const size = 8 << 20
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, size, "--poll", "--tcp-listen", "127.0.0.1:0")
	for i, url := range []string{target.URL, target.TCPURL()} {
		a := r.LoginSocket(url, "--poll", "--pi", "require")
		a.AwaitLog("msg=attached", "poll=true")
		disk, data := a.Open(), harness.Random(byte(i), size) // more than the sockets hold
		disk.Write(0, data)
		disk.Expect(0, data)
		disk.Close()
		if ours, theirs := awake(t, a.PID), awake(t, target.PID()); ours < 10 || theirs < 10 {
			t.Errorf("%s: at rest, the attachment was awake at %d of 20 looks, and the target at %d", url, ours, theirs)
		}
		a.Logout()
		r.Must("bench", url, "--poll", "--duration", "50ms")
	}
	harness.Await(t, "the target's sleep", func() bool { return awake(t, target.PID()) == 0 })
}
