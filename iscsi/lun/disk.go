package lun

import (
	"cmp"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/mem"
)

// Disk is an open LUN. Its methods may be called from any goroutine.
type Disk struct {
	// These do not change after Open.
	cfg      Config
	arena    *mem.Arena
	format   format
	geometry block.Geometry // but for its size
	queues   []*queue
	paths    []*path
	events   *reporter
	changes  *changes
	keyring  *keyring

	// These guard themselves, and the steady path takes no lock for them.
	health     *health
	cache      cache
	size       atomic.Int64
	writeSame  sameRecords
	noExtents  atomic.Bool // the target has refused GET LBA STATUS
	piAdded    atomic.Bool // EventPIAdded has been reported
	reconnects atomic.Uint64
	pathNews   signal        // wakes the supervisor
	readyPaths atomic.Uint32 // a pathSet
	sparePaths atomic.Uint32 // those in standby that can be asked to become active
	logins     turn          // keeps a further link and Fence from replacing each other's sessions
	holds      holds
	groups     groups
	announced  announcements

	recoveryStopped atomic.Bool
	// exclusive says that one session carries all I/O, and wasExclusive that it ever did.
	exclusive, wasExclusive atomic.Bool
	narrowing               atomic.Bool // the queues wait while the paths that it shuts out are flushed

	_    cpu.CacheLinePad
	turn atomic.Uint64 // spreads the requests of Submit over the queues
	_    cpu.CacheLinePad

	recovery recovery

	// mu guards these, and the state of each path. It is never taken under a queue's.
	mu      sync.Mutex
	links   []*link // those in use: at most one, unless the I/O is spread. A change makes a new slice
	epoch   uint64  // counts their changes
	state   State
	failure error         // why the state is Failed or Closed
	moved   chan struct{} // closed when links or state changes, or the volume is confirmed
	info    Info
	keys    iscsi.Keys
	directs sync.WaitGroup // the calls of direct on links

	shutdown shutdown
}

var (
	_ block.SharedDisk     = (*Disk)(nil)
	_ block.MultiQueueDisk = (*Disk)(nil)
)

// Info describes the LUN and how it is used.
func (d *Disk) Info() Info {
	d.mu.Lock()
	defer d.mu.Unlock()
	info := d.info
	info.Size, info.WriteCache, info.WritesLost = d.size.Load(), d.cache.volatile.Load(), d.cache.mayHaveLoss()
	info.Registration = d.keyring.get()
	return info
}

// Keys returns the result of the latest login. The caller must not change it.
func (d *Disk) Keys() iscsi.Keys {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.keys
}

// State returns the Disk's health.
func (d *Disk) State() State {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.state
}

// Stats returns the counters.
func (d *Disk) Stats() Stats {
	total := Stats{Reconnects: d.reconnects.Load(), DroppedEvents: d.events.dropped.Load()}
	for _, q := range d.queues {
		q.mu.Lock()
		total.add(&q.stats)
		q.mu.Unlock()
	}
	return total
}

func (d *Disk) setLinks(links []*link, state State) {
	d.announced.useLinks(links)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.links, d.state = links, state
	d.epoch++
	d.move()
}

// move wakes those who wait for a link. The caller holds d.mu.
func (d *Disk) move() {
	close(d.moved)
	d.moved = make(chan struct{})
}

// use sends the Disk's I/O over links. probed says that all of them are new.
func (d *Disk) use(links []*link, probed bool) {
	l := links[0]
	s := l.sessions[0]
	d.mu.Lock()
	d.keys = s.Keys()
	d.info.Address, d.info.Portal, d.info.PortalGroup = l.found.address, l.path.Portal, l.group
	d.info.Depth, d.info.Transport = depthOf(s), s.Transport()
	d.info.KeyWarning = ""
	for _, l := range links { // each may have another device
		d.info.KeyWarning = cmp.Or(d.info.KeyWarning, l.sessions[0].KeyWarning())
	}
	d.mu.Unlock()
	d.update(&links[len(links)-1].found)
	d.changes.tell() // a takeover must know the path before a write goes down it
	if probed {
		d.health.newLink()
	}
	stale := links[len(links)-1].firstUse()
	if stale { // before a caller of direct can have it
		d.health.announce()
	}
	d.setLinks(links, Running)
	if stale { // a probe that has begun since leaves it out
		d.health.announce()
	}
	d.health.linksChanged()
	// No queue may write through a path that a flush on another would leave out.
	for _, q := range d.queues {
		q.stop()
	}
	for i, q := range d.queues {
		q.start(links, i)
	}
}

// fail ends all I/O with err, now and until the next link.
func (d *Disk) fail(state State, err error) {
	d.mu.Lock()
	d.failure = err
	d.mu.Unlock()
	d.setLinks(nil, state)
	for _, q := range d.queues {
		q.fail(err)
	}
}

// Geometry implements block.Disk.
func (d *Disk) Geometry() block.Geometry {
	g := d.geometry
	g.Size = d.size.Load()
	return g
}

// Join implements block.SharedDisk. Owners that have not joined count as one client.
func (d *Disk) Join(client block.Owner) { d.cache.join(client) }

// Leave implements block.SharedDisk.
func (d *Disk) Leave(client block.Owner, how block.Departure) {
	d.cache.leave(client, how)
	d.changes.note()
}

// turnLen is how many bytes go to one queue before the next has its turn, so
// that small requests still share a system call.
const turnLen = 32 << 10

// Submit implements block.Disk. A request that breaks the Geometry fails. Owners
// are told apart with ==, so an Owner should be a pointer.
//
// A flush goes through one queue: SYNCHRONIZE CACHE covers the writes of all sessions.
// With Config.Spread, one goes down each path that is in use.
func (d *Disk) Submit(r *block.Request) {
	q := d.queues[0]
	if n := uint64(len(d.queues)); n > 1 {
		q = d.queues[d.turn.Add(uint64(min(max(r.Size, 4096), turnLen)))/turnLen%n]
	}
	q.Submit(r)
}

// Kick implements block.Disk.
func (d *Disk) Kick() {
	for _, q := range d.queues {
		q.Kick()
	}
}

// Queues implements block.MultiQueueDisk. Each of the Config.Queues has a session of its own
// on each path that is in use, and is a block.Lender.
func (d *Disk) Queues() []block.Queue {
	queues := make([]block.Queue, len(d.queues))
	for i, q := range d.queues {
		queues[i] = q
	}
	return queues
}
