// Package capability tells which of Linux's capabilities(7) the calling thread has.
package capability

import (
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Set has one bit for each capability.
type Set uint64

// Has takes a number such as unix.CAP_IPC_LOCK.
func (s Set) Has(capability int) bool { return s&(1<<capability) != 0 }

// Effective returns those that count in the thread's own user namespace, or none
// if the kernel does not tell.
func Effective() Set {
	var halves [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &halves[0])
	return Set(halves[1].Effective)<<32 | Set(halves[0].Effective)
}

// OnHost returns those that count outside a user namespace. The root of one has none.
func OnHost() Set {
	if !inInitialUserNamespace() {
		return 0
	}
	return Effective()
}

// inInitialUserNamespace knows that namespace by its having every user ID. A kernel
// without user namespaces has no such file.
var inInitialUserNamespace = sync.OnceValue(func() bool {
	users, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || strings.Contains(string(users), "4294967295")
})
