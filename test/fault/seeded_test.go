package fault_test

import (
	"cmp"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

var (
	seedFlag = flag.Uint64("seed", 1, "the seed of the faults and the requests; 0 picks one")
	soakFlag = flag.Duration("soak", 0, "how long to go on, over all tests")
)

var setups = []setup{
	{name: "iSER with PI", piType: pi.Type1, paths: 1, queues: 1},
	{name: "iSER without PI", paths: 1, queues: 1},
	{name: "iSER with two paths and three queues", piType: pi.Type1, paths: 2, queues: 3},
	{name: "TCP with PI", tcp: true, piType: pi.Type1, paths: 1, queues: 1},
	{name: "TCP with two paths and two queues", tcp: true, paths: 2, queues: 2},
	{name: "iSER spread over two paths", piType: pi.Type1, paths: 2, queues: 2, spread: true},
	{name: "TCP spread over three paths", tcp: true, paths: 3, queues: 1, spread: true},
}

const (
	zones = 8
	// minReconnects is how many faults each run survives at least, however slow the machine.
	minReconnects = 15
	pingTime      = 100 * time.Millisecond
	// tcpLoginLen is more than the bytes of a login, which on TCP no digest protects.
	tcpLoginLen = 2048
)

// plan gives each connection a fault, at a byte anywhere from its handshake to a few MiB in.
func plan(random *rand.Rand, tcp bool) func() relay.Fault {
	return func() relay.Fault {
		f := relay.Fault{
			Kind:     relay.Cut + relay.Kind(random.IntN(4)),
			ToTarget: random.IntN(2) == 0,
			At:       int(math.Exp2(13 + 9*random.Float64())),
			Time:     time.Duration(random.Int64N(int64(3 * pingTime))), // some outlast the pings
		}
		if random.IntN(8) == 0 && (!tcp || f.Kind != relay.Damage) {
			f.At = random.IntN(tcpLoginLen)
		}
		return f
	}
}

// pickSeed returns the test's seed. It fixes the faults and the requests, but not how they interleave.
func pickSeed(t *testing.T) uint64 {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("repeat this with: make soak SEED=%d", seed)
		}
	})
	return seed
}

// tally counts faults by kind.
type tally map[string]int

// newTally logs the counts when the test ends.
func newTally(t *testing.T) tally {
	counts := tally{}
	t.Cleanup(func() {
		for _, kind := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%8d %s", counts[kind], kind)
		}
	})
	return counts
}

func (c tally) addRelays(relays ...*relay.Relay) {
	for _, r := range relays {
		for kind, name := range map[relay.Kind]string{relay.Cut: "cuts", relay.Stall: "stalls", relay.Damage: "flipped bits", relay.Linger: "late deliveries"} {
			c["network: "+name] += r.Struck(kind)
		}
	}
}

func TestNoFaultOfTheNetworkGivesAWrongByte(t *testing.T) {
	seed, counts := pickSeed(t), newTally(t)
	for i, s := range setups {
		for name, patient := range map[string]bool{"I/O waits": true, "I/O fails": false} {
			t.Run(s.name+", "+name, func(t *testing.T) {
				site := newSite(t, s)
				endure(t, site, seed+uint64(i), patient, *soakFlag/2/time.Duration(2*len(setups)))
				counts.addRelays(site.relays...)
			})
		}
	}
}

// endure runs the zones under faults. If patient, no request may fail either.
func endure(t *testing.T, s *site, seed uint64, patient bool, atLeast time.Duration) {
	cfg := s.config()
	cfg.Session.PingInterval, cfg.Session.PingTimeout = pingTime, pingTime
	if !patient {
		cfg.RecoveryTimeout = 0
	}
	d := open(t, cfg)
	for i, r := range s.relays {
		r.SetPlan(plan(rand.New(rand.NewPCG(seed, uint64(i))), s.tcp))
		r.Cut()
	}

	all, start := newZones(seed), time.Now()
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		spread  uint64 // the number of reconnects at which to wait for that next
	)
	enough := func() bool {
		mu.Lock()
		defer mu.Unlock()
		// Under load no connection would live long enough for another path to join it.
		if n := d.Stats().Reconnects; s.spread && n >= spread {
			harness.Await(t, "the I/O to be spread", func() bool { return d.activePaths() > 1 })
			spread = n + 3
		}
		return d.Stats().Reconnects >= minReconnects && time.Since(start) >= atLeast
	}
	for _, z := range all {
		running.Go(func() { z.run(t, d, enough) })
	}
	running.Wait()
	stats := d.Stats()
	t.Logf("%d reads, %d writes, %d reconnects, %d errors", stats.Reads, stats.Writes, stats.Reconnects, stats.Errors)
	if patient && stats.Errors > 0 || stats.PIErrors > 0 || stats.Writes == 0 {
		t.Errorf("the counters are %+v", stats)
	}

	d.abandon()
	witness := s.stranger(t)
	for _, z := range all {
		check(t, z.verify(witness))
	}
}
