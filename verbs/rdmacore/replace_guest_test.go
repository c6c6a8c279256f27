//go:build guest && cgo

package rdmacore

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"testing"
)

// startsOnMain is set in the process whose first look at the devices is from its
// main thread, as a command's usually is. Its later ones are from other threads.
const startsOnMain = "ISERCTL_TEST_STARTS_ON_MAIN"

func init() {
	if os.Getenv(startsOnMain) != "" {
		runtime.LockOSThread()
		Serves(context.Background(), rxe())
	}
}

func TestGuestReplacedDeviceCostsNoOther(t *testing.T) {
	if os.Getenv(startsOnMain) == "" {
		cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), startsOnMain+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	runtime.LockOSThread() // so that a device comes to lie where an earlier one did
	addLink(t)
	for round := range 10 {
		run(t, "rdma link add own0 type rxe netdev ownnet")
		l, err := Provider{}.Listen(ownIPv4 + ":0")
		must(t, err)
		var removal sync.WaitGroup
		removal.Go(func() {
			_, _ = l.Accept()
			l.Close()
		})
		run(t, "rdma link del own0")
		removal.Wait()
		if !Serves(t.Context(), rxe()) || !Serves(t.Context(), siw()) {
			t.Fatalf("round %d has cost another device", round)
		}
	}
}
