package fault_test

import (
	"context"
	"maps"
	"net"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/pi"
)

// knownLocks tells a lock by the function that released it. A wait for any other
// lock fails the test. The arena and the replier are shared by design: a client
// has one socket, and a buffer is taken before its queue is chosen.
//
// A profile has no addresses of locks, so a shared one passes for a queue's own if
// a method of the queue or of its connection takes it directly.
var knownLocks = []struct {
	name    string
	holders *regexp.Regexp
}{
	{"within one queue", regexp.MustCompile(`^(iscsi/lun\.\(\*queue\)|(iscsi|iscsi/tcp|iser|verbs/iwarp|internal/wire/(sock|tcpwire))\.\(\*)`)},
	{"shared: the arena", regexp.MustCompile(`^mem\.\(\*Arena\)`)},
	{"shared: the NBD replier", regexp.MustCompile(`^nbd\.\(\*replier\)`)},
	{"the test's client", regexp.MustCompile(`^internal/testkit/nbdclient\.`)},
}

const unknownLock = "unknown: "

// lockOf names the lock behind a stack of the mutex profile.
func lockOf(stack []uintptr) string {
	var holder string
	var isMutex bool
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		name, ours := strings.CutPrefix(frame.Function, "github.com/iserctl/iserctl/")
		switch {
		case strings.HasPrefix(name, "internal/target"):
			return "the target"
		case holder != "":
		case ours:
			holder = name
		default: // the last frame of the standard library is what our code called
			isMutex = strings.HasPrefix(name, "sync.") && !strings.HasPrefix(name, "sync.(*Pool)") &&
				(isMutex || strings.HasSuffix(name, "nlock"))
		}
	}
	if !isMutex || holder == "" {
		return "the Go runtime"
	}
	for _, lock := range knownLocks {
		if lock.holders.MatchString(holder) {
			return lock.name
		}
	}
	return unknownLock + holder
}

// waitsSoFar returns how often a goroutine has slept for each lock.
func waitsSoFar() map[string]int64 {
	var samples []runtime.BlockProfileRecord
	n, ok := runtime.MutexProfile(nil)
	for !ok {
		samples = make([]runtime.BlockProfileRecord, n+64)
		n, ok = runtime.MutexProfile(samples)
	}
	waits := map[string]int64{}
	for _, r := range samples[:n] {
		waits[lockOf(r.Stack())] += r.Count
	}
	return waits
}

// contend reads and writes through NBD, logs the waits for each lock, and returns
// the unknown ones. The profile covers the process, so no caller may be parallel.
func contend(t *testing.T, d block.Disk, rounds int) (unknown []string) {
	const clients = 32
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	check(t, err)
	server := nbd.NewServer(d)
	go func() { _ = server.Serve(listener) }()
	defer func() { check(t, server.Shutdown(context.Background())) }()
	client, err := nbdclient.Dial(path)
	check(t, err)
	defer client.Close()

	// With more threads than cores, a holder is also preempted, which shows up short locks.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.NumCPU(), 8)))
	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
	before := waitsSoFar()
	var group errgroup.Group
	for i := range int64(clients) {
		group.Go(func() (err error) {
			buf := make([]byte, 4096)
			for round := 0; round < rounds && err == nil; round++ {
				if _, err = client.WriteAt(buf, i*diskSize/clients); err == nil {
					_, err = client.ReadAt(buf, i*diskSize/clients)
				}
			}
			return err
		})
	}
	check(t, group.Wait())

	after := waitsSoFar()
	for _, lock := range slices.Sorted(maps.Keys(after)) {
		if n := after[lock] - before[lock]; n > 0 {
			t.Logf("%6d waits in %d requests: %s", n, 2*clients*rounds, lock)
			if holder, is := strings.CutPrefix(lock, unknownLock); is {
				unknown = append(unknown, holder)
			}
		}
	}
	return unknown
}

func TestHeavyQueuesContendOnlyForTheArenaAndTheReplier(t *testing.T) {
	for _, s := range []setup{
		{name: "iser", piType: pi.Type1, queues: 4},
		{name: "tcp", tcp: true, piType: pi.Type1, queues: 4},
	} {
		t.Run(s.name, func(t *testing.T) {
			if unknown := contend(t, newSite(t, s).stranger(t), 200); unknown != nil {
				t.Errorf("goroutines waited for locks that are not known to belong to one queue, held by %v", unknown)
			}
		})
	}
}

// serialDisk makes the completions of all queues take one lock.
type serialDisk struct {
	block.Disk
	mu sync.Mutex
}

type serialOwner struct {
	block.Owner
	disk     *serialDisk
	original *block.Request
}

func (d *serialDisk) Submit(r *block.Request) {
	clone := *r
	clone.Owner = &serialOwner{r.Owner, d, r}
	d.Disk.Submit(&clone)
}

func (o *serialOwner) Complete(_ *block.Request, err error) {
	o.disk.mu.Lock()
	time.Sleep(100 * time.Microsecond)
	o.disk.mu.Unlock()
	o.Owner.Complete(o.original, err)
}

func TestProfileShowsALockThatQueuesShare(t *testing.T) {
	d := newSite(t, setup{piType: pi.Type1, queues: 4}).stranger(t)
	if unknown := contend(t, &serialDisk{Disk: d}, 5); !slices.Contains(unknown, "test/fault_test.(*serialOwner).Complete") {
		t.Errorf("the profile shows only %v", unknown)
	}
}
