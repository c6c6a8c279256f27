package fault_test

import (
	"context"
	"maps"
	"net"
	"os"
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
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostblk"
	"github.com/iserctl/iserctl/internal/frontend/vhostscsi"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/pi"
)

// knownLocks tells a lock by the function that released it. A wait for any other
// lock fails the test.
//
// A profile has no addresses of locks, so a shared one passes for a queue's own if
// a method of the queue or of its connection takes it directly.
var knownLocks = []struct {
	name    string
	holders *regexp.Regexp
}{
	{"within one queue", regexp.MustCompile(`^(iscsi/lun\.\(\*queue\)|mem\.\(\*Share\)\.(keep|lendKept)|internal/frontend/vhost\.(\(\*(Queue|callFD)\)|newQueue))`)},
	{"within one session", regexp.MustCompile(`^(iscsi|iscsi/tcp|iser|verbs/iwarp|internal/wire/(sock|tcpwire)|internal/target/(session|tcplink))\.\(\*`)},
	{arenaLock, regexp.MustCompile(`^mem\.\(\*Arena\)`)},
	{replierLock, regexp.MustCompile(`^nbd\.\(\*replier\)`)},
	{"the test's client", regexp.MustCompile(`^internal/testkit/nbdclient\.`)},
}

// NBD shares two locks by design: a client has one socket, and a buffer is taken before its queue is chosen.
const (
	shared      = "shared: "
	arenaLock   = shared + "the arena"
	replierLock = shared + "the NBD replier"
)

// lockOf names the lock behind a stack of the mutex profile.
func lockOf(stack []uintptr) string {
	var isMutex bool
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		name, ours := strings.CutPrefix(frame.Function, "github.com/iserctl/iserctl/")
		if !ours { // the last frame of the standard library is what our code called
			isMutex = strings.HasPrefix(name, "sync.") && !strings.HasPrefix(name, "sync.(*Pool)") &&
				(isMutex || strings.HasSuffix(name, "nlock"))
			continue
		}
		if !isMutex {
			break
		}
		for _, lock := range knownLocks {
			if lock.holders.MatchString(name) {
				return lock.name
			}
		}
		return shared + name
	}
	return "the Go runtime"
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

// contend runs a load that returns its number of requests, logs the waits for each lock, and
// returns those that are shared. The profile covers the process, so no caller may be parallel.
func contend(t *testing.T, load func() (int, error)) (locks []string) {
	// With more threads than cores, a holder is also preempted, which shows up short locks.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(runtime.NumCPU(), 16)))
	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
	before := waitsSoFar()
	requests, err := load()
	check(t, err)
	after := waitsSoFar()
	for _, lock := range slices.Sorted(maps.Keys(after)) {
		if n := after[lock] - before[lock]; n > 0 {
			t.Logf("%6d waits in %d requests: %s", n, requests, lock)
			if strings.HasPrefix(lock, shared) {
				locks = append(locks, lock)
			}
		}
	}
	return locks
}

// A load has this many requests in flight. The target orders those that lie
// within 256 blocks of each other under one lock, so each keeps to its own.
const (
	queues, depth = 4, 8
	spacing       = 256
)

func listen(t *testing.T) (net.Listener, string) {
	dir, err := os.MkdirTemp("", "fault-") // the name of t.TempDir can be too long for a socket
	check(t, err)
	path := filepath.Join(dir, "s")
	listener, err := net.Listen("unix", path)
	check(t, err)
	t.Cleanup(func() {
		listener.Close()
		check(t, os.RemoveAll(dir))
	})
	return listener, path
}

// throughNBD returns a load of so many writes and reads in each place, which has run once.
func throughNBD(t *testing.T, d block.Disk, rounds int) func() (int, error) {
	listener, path := listen(t)
	server := nbd.NewServer(d)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { check(t, server.Shutdown(context.Background())) })
	client, err := nbdclient.Dial(path)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	run := func(rounds int) (int, error) {
		var group errgroup.Group
		for i := range int64(queues * depth) {
			group.Go(func() (err error) {
				buf := make([]byte, 4096)
				for round := 0; round < rounds && err == nil; round++ {
					if _, err = client.WriteAt(buf, i*spacing*blockSize); err == nil {
						_, err = client.ReadAt(buf, i*spacing*blockSize)
					}
				}
				return err
			})
		}
		return 2 * queues * depth * rounds, group.Wait()
	}
	_, err = run(1)
	check(t, err)
	return func() (int, error) { return run(rounds) }
}

// throughVhost is like throughNBD. The first run makes the target mark its region, and each queue take its buffers.
func throughVhost(t *testing.T, d vhostscsi.Disk, load vhostclient.Load, rounds int) func() (int, error) {
	device := vhostblk.New(d, "").Vhost()
	if load.SCSI {
		device = vhostscsi.New(d, func(string, error) {}).Vhost("")
	}
	listener, path := listen(t)
	server := vhost.NewServer(device, func(err error) { t.Error(err) })
	go server.Serve(listener)
	requests := 2 * depth
	load.Queues, load.Depth, load.Size = queues, depth, 4096
	load.Next = func(queue, place, before int) (sector uint64, write, ok bool) {
		return uint64(queue*depth+place) * spacing, before/depth%2 == 0, before < requests
	}
	guest, err := vhostclient.DialLoad(path, load)
	check(t, err)
	t.Cleanup(func() {
		listener.Close()
		server.Shutdown(context.Background())
		guest.Close()
	})
	_, err = guest.Run()
	check(t, err)
	requests *= rounds
	return guest.Run
}

var (
	overISER = setup{name: "iser", piType: pi.Type1, queues: queues}
	overTCP  = setup{name: "tcp", tcp: true, piType: pi.Type1, queues: queues}
)

func TestHeavyQueuesContendOnlyForTheArenaAndTheReplier(t *testing.T) {
	for _, s := range []setup{overISER, overTCP} {
		t.Run(s.name, func(t *testing.T) {
			for _, lock := range contend(t, throughNBD(t, newSite(t, s).stranger(t), 100)) {
				if lock != arenaLock && lock != replierLock {
					t.Errorf("goroutines waited for a lock that is not known to belong to one queue: %s", lock)
				}
			}
		})
	}
}

// It covers the target too, which has a session for each queue.
func TestHeavyVhostQueuesAndTheirSessionsShareNoLock(t *testing.T) {
	for _, c := range []struct {
		name  string
		setup setup
		load  vhostclient.Load
		tmpfs bool // the target then does without its workers
	}{
		{"blk over iser", overISER, vhostclient.Load{}, false},
		{"scsi over iser", overISER, vhostclient.Load{SCSI: true}, true},
		{"staged blk over tcp", overTCP, vhostclient.Load{Unsealed: true}, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.tmpfs {
				t.Setenv("TMPDIR", "/dev/shm")
			}
			if locks := contend(t, throughVhost(t, newSite(t, c.setup).stranger(t), c.load, 100)); locks != nil {
				t.Errorf("goroutines waited for locks that are not known to belong to one queue: %q", locks)
			}
		})
	}
}

// serialDisk makes all queues take one lock.
type serialDisk struct {
	disk
	mu sync.Mutex
}

type serialQueue struct {
	block.Queue
	disk *serialDisk
}

func (d *serialDisk) Queues() (queues []block.Queue) {
	for _, q := range d.disk.Queues() {
		queues = append(queues, serialQueue{q, d})
	}
	return queues
}

func (q serialQueue) Submit(r *block.Request) {
	q.disk.mu.Lock()
	time.Sleep(100 * time.Microsecond)
	q.disk.mu.Unlock()
	q.Queue.Submit(r)
}

func TestProfileShowsALockThatQueuesShare(t *testing.T) {
	d := &serialDisk{disk: newSite(t, overISER).stranger(t)}
	if locks := contend(t, throughVhost(t, d, vhostclient.Load{}, 3)); !slices.Contains(locks, shared+"test/fault_test.serialQueue.Submit") {
		t.Errorf("the profile shows only %q", locks)
	}
}
