package fault_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// minLogins is how many each run has at least, so that it meets each of its faults.
const minLogins = 3

// A trial runs a client for each zone through one login after another. Each login has
// other options, meets faults of the network and of the target's machine, and is killed
// with writes held in the network.
type trial struct {
	name   string
	piType pi.Type
	faults []func(*run)
	// volatile says that the faults can cost writes. Otherwise no request may fail.
	volatile bool
}

var trials = []trial{
	{"kills", pi.Type1, []func(*run){(*run).killTarget, (*run).work}, false},
	{"power losses without PI", pi.None, []func(*run){(*run).losePower, (*run).killTarget, (*run).work}, true},
	{"power losses and a full disk", pi.Type1, []func(*run){(*run).losePower, (*run).fill, (*run).killTarget}, true},
	{"a failing disk", pi.Type1, []func(*run){(*run).fail, (*run).losePower}, true},
}

func TestNoFaultOfEitherMachineGivesAWrongByteOrAFalseFlush(t *testing.T) {
	seed, counts := pickSeed(t), newTally(t)
	for i, tr := range trials {
		t.Run(tr.name, func(t *testing.T) {
			seed := seed + uint64(i)
			r := &run{
				trial: tr, t: t, counts: counts, random: rand.New(rand.NewPCG(seed, 50)),
				machine: newMachine(t, seed, tr.piType), zones: newZones(seed),
			}
			for _, z := range r.zones {
				z.volatile = tr.volatile
			}
			start := time.Now()
			for n := 0; !t.Failed() && (n < minLogins || time.Since(start) < *soakFlag/2/time.Duration(len(trials))); n++ {
				r.oneLogin(n)
			}
			r.verify()
			counts.addRelays(r.machine.relays()...)
			counts.addDisk(r.machine.disk.Faults())
		})
	}
}

// run is the state of a trial.
type run struct {
	trial
	t       *testing.T
	counts  tally
	random  *rand.Rand
	machine *machine
	zones   []*zone
	login   *login
	record  *lun.Info // of the last login
}

// takeOver logs in with new options, and only then has the network fail again: a name
// that cannot log in is taken for one that is no longer admitted.
func (r *run) takeOver(faulty bool) {
	for _, relay := range r.machine.relays() {
		relay.SetPlan(nil)
	}
	r.machine.setBroken(false)
	cfg := randomOptions(r.random, r.machine)
	cfg.Resume = r.record
	r.login = logIn(r.t, cfg)
	for i, relay := range r.machine.relays() {
		if faulty {
			relay.SetPlan(plan(rand.New(rand.NewPCG(r.random.Uint64(), 0)), i >= len(r.machine.iser)))
		}
	}
}

func (r *run) oneLogin(n int) {
	r.takeOver(true)
	var clients []socketClient
	for range r.zones {
		clients = append(clients, r.login.connect(r.t))
	}
	var (
		running sync.WaitGroup
		over    atomic.Bool
	)
	for i, z := range r.zones {
		running.Go(func() { z.run(r.t, clients[i], over.Load) })
	}
	defer func() {
		over.Store(true)
		r.record = r.login.kill()
		running.Wait()
		for _, c := range clients {
			c.Close()
		}
	}()

	r.work()
	for _, relay := range r.machine.relays() {
		relay.Release() // what the last login left, on top of newer writes
	}
	r.work()
	r.faults[n%len(r.faults)](r)
	r.work()
	if stats := r.login.Stats(); stats.PIErrors > 0 || !r.volatile && stats.Errors > 0 {
		r.t.Errorf("the counters are %+v", stats)
	}

	r.machine.setBroken(true)
	for _, relay := range r.machine.relays() {
		relay.Hold()
	}
	time.Sleep(5 * time.Millisecond)
	for _, relay := range r.machine.relays() {
		r.counts["logins: KiB held back at a kill"] += relay.Held() >> 10
	}
	r.counts["logins: kills, each followed by other options"]++
}

// work lets the clients make some requests.
func (r *run) work() {
	done := func() uint64 {
		s := r.login.Stats()
		return s.Reads + s.Writes + s.Errors
	}
	goal := done() + 20 + r.random.Uint64N(100)
	harness.Await(r.t, "requests to end", func() bool { return done() >= goal || r.t.Failed() })
}

func (r *run) killTarget() { r.machine.restart(r.t, r.machine.disk.Kill) }

func (r *run) losePower() {
	if r.machine.restart(r.t, r.machine.disk.PowerLoss); r.random.IntN(4) == 0 {
		r.killTarget() // perhaps before anyone has heard of the loss
	}
}

func (r *run) fill() {
	disk := r.machine.disk
	before, copyOnWrite := disk.Faults().NoSpace, r.random.IntN(2) == 0
	disk.Fill(r.random.Int64N(64<<10), copyOnWrite)
	if r.work(); disk.Faults().NoSpace == before { // few blocks are still holes
		disk.Fill(0, true)
	}
	r.work()
	r.machine.disk.Heal()
}

// fail ends with a restart, since a target whose sync has failed takes no flush until then.
func (r *run) fail() {
	r.machine.disk.Fail(0.05)
	r.work()
	r.machine.disk.Heal()
	r.work()
	r.killTarget()
}

// verify reads every block through one more login.
func (r *run) verify() {
	r.takeOver(false)
	defer r.login.kill()
	for _, relay := range r.machine.relays() {
		relay.Release()
	}
	for _, z := range r.zones {
		check(r.t, z.verify(r.login.disk))
		r.counts["clients: failed flushes"] += z.failedFlushes
	}
}
