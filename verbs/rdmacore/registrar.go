//go:build cgo

package rdmacore

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// These limit how many registrations and deregistrations are in progress at once. Each takes
// a thread while it sleeps, and Go ends a process that has none left under its limit of tasks.
const (
	maxRegistrars    = 16  // of a connection
	sharedRegistrars = 128 // of the process, which its connections divide evenly
	minRegistrars    = 2   // of a connection, so that a key can die while another is made
)

// crews counts the connections that have registrars.
var crews atomic.Int64

// registrars make and kill the per-I/O keys of late mappings. On most adapters each
// of those sleeps for a firmware command, so they run side by side and under no lock.
type registrars struct {
	crew      *ibv.Crew
	collector sync.WaitGroup

	// conn.mu guards these.
	jobs   []job    // by region
	killed []uint64 // the IDs of invalidations that completed outside the send queue
}

// job is the work behind an OpRegister or an OpInvalidate. Meanwhile the region's phase
// keeps its user from changing it.
type job struct {
	kill bool
	id   uint64
	// queued says that the request of that number waits in the send queue. If not,
	// the job reports its own completion.
	queued bool
	number uint64
}

func (c *conn) startRegistrars() (err error) {
	rs := &c.registrars
	if c.mode != PerIO || c.cfg.Regions == 0 || registersAtOnce(&c.device) {
		return nil
	}
	if rs.crew, err = ibv.NewCrew(min(c.cfg.Regions, maxRegistrars)); err != nil {
		return err
	}
	crews.Add(1)
	rs.jobs = make([]job, c.cfg.Regions)
	rs.collector.Go(func() { c.Close(rs.crew.Serve(c.ctx, c.finishJobs)) })
	return nil
}

// stop follows the end of the link, and returns once no job is in progress.
func (rs *registrars) stop() {
	if rs.crew != nil {
		rs.collector.Wait()
		rs.crew.Close()
		crews.Add(-1)
	}
}

// assign hands r to a registrar. The caller holds mu.
func (c *conn) assign(r *region, j job) {
	c.registrars.jobs[r.index] = j
	c.registrars.crew.Assign(r.key.(perIOKey).Job, max(sharedRegistrars/int(crews.Load()), minRegistrars))
}

// finishJobs lets go what waited for the jobs of those regions.
func (c *conn) finishJobs(indexes []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, rs, registered := &c.queue, &c.registrars, false
	for _, i := range indexes {
		j := rs.jobs[i]
		switch err := c.regions[i].(*region).finishJob(j.kill); {
		case err != nil:
			c.end(fmt.Errorf("work request %d: %w", j.id, err))
			return
		case j.queued:
			q.At(int(j.number - q.first)).waiting = false
		default:
			rs.killed = append(rs.killed, j.id)
		}
		registered = registered || !j.kill
	}
	if registered {
		c.flush()
	}
	if q.canRetire() || len(rs.killed) > 0 {
		c.wake()
	}
}

func (r *region) finishJob(kill bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.key.(perIOKey)
	switch err := k.Err(kill); {
	case err != nil && kill:
		return err
	case err != nil:
		return fmt.Errorf("register a buffer of %d bytes: %w", len(r.use.mem), err)
	case kill:
		r.phase = dead
	default:
		r.use.lieIn(k.MR())
	}
	return nil
}
