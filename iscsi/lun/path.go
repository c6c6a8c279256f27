package lun

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// PathState is the health of a path.
type PathState uint8

// The states of a path.
const (
	PathDown    PathState = iota // it cannot be reached, or not yet
	PathForeign                  // it leads to another volume
	PathStandby                  // it leads to the LUN, but its access state allows no I/O
	PathReady                    // it could carry the I/O
	PathActive                   // it does
)

// String returns the state in lower case.
func (s PathState) String() string {
	return [...]string{"down", "foreign", "standby", "ready", "active"}[s]
}

// Path describes one of Config.Paths.
type Path struct {
	Portal string
	State  PathState
	// Access is the path's ALUA state. It is optimized where the target reports none.
	Access scsi.AccessState
	// Err is why the path is down or foreign.
	Err error
}

// path is a way to the LUN. Where there are several, each has a watcher with a
// small session of its own, so that its health is known before it is needed.
type path struct {
	index  int
	dialer iscsi.Dialer
	poll   signal // makes the watcher ask for the access state now

	// The Disk's mutex guards the rest.
	Path
	alive      context.Context // ends with the watcher's session
	trusted    time.Time       // from when the path is steady enough to return to
	matched    bool            // it has shown the volume with the size that the others had
	mismatched bool            // it has shown another
}

const (
	// pollInterval is how often a watcher asks for its path's access state.
	pollInterval = 5 * time.Second
	// steadyAfter is how long a better path must be up before I/O returns to it,
	// and holdDownTime how long it is left alone after that has failed.
	steadyAfter, holdDownTime = 5 * time.Second, time.Minute
)

// better reports whether p is to be preferred to other.
func (p *path) better(other *path) bool {
	if fast := p.Access == scsi.AccessOptimized; fast != (other.Access == scsi.AccessOptimized) {
		return fast
	}
	return p.index < other.index
}

// Paths returns the state of each path, in the order of Config.Paths.
func (d *Disk) Paths() []Path {
	d.mu.Lock()
	defer d.mu.Unlock()
	paths := make([]Path, len(d.paths))
	for i, p := range d.paths {
		if paths[i] = p.Path; d.link != nil && d.link.path == p {
			paths[i].State, paths[i].Err = PathActive, nil
		}
	}
	return paths
}

// setPath records what a watcher found, and reports it if it is news.
func (d *Disk) setPath(p *path, state PathState, access scsi.AccessState, err error) {
	d.mu.Lock()
	old := p.Path
	p.State, p.Access, p.Err = state, access, err
	if state == PathReady && old.State != PathReady {
		p.trusted = time.Now().Add(steadyAfter)
	}
	d.mu.Unlock()
	if old.State != state || old.Access != access || old.Err == nil && err != nil {
		d.events.report(Event{Kind: EventPathChanged, Portal: p.Portal, Err: err})
		d.pathNews.send()
	}
}

func failedState(err error) PathState {
	if errors.Is(err, ErrDifferentLUN) {
		return PathForeign
	}
	return PathDown
}

// watch keeps the state of p current until ctx ends.
func (d *Disk) watch(ctx context.Context, p *path) {
	var pause backoff
	for {
		err := d.watchSession(ctx, p, &pause)
		if ctx.Err() != nil {
			return
		}
		d.setPath(p, failedState(err), p.Access, err)
		pause.wait(ctx, err, nil)
	}
}

func (d *Disk) watchSession(ctx context.Context, p *path, pause *backoff) error {
	cfg := d.smallSession()
	cfg.ISID[4] ^= byte(p.index + 1) // each live session needs an ISID of its own
	opening, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
	defer cancel()
	s, err := iscsi.Login(opening, p.dialer, cfg)
	if err != nil {
		return err
	}
	l := &link{sessions: []*iscsi.Session{s}}
	defer logOutQuietly(ctx, s)
	f := &l.found
	if err := f.identify(opening, unit{session: s}, d.cfg.LUN); err != nil {
		return err
	}
	if err := d.identity.check(f.identity()); err != nil {
		return err
	}
	alive, stop := l.anyEnd(ctx)
	defer stop()
	d.mu.Lock()
	p.alive = alive
	d.mu.Unlock()

	for {
		u := unit{session: s, address: f.address}
		access, err := f.access(alive, u)
		if err != nil {
			return fmt.Errorf("ask for the path's access state: %w", err)
		}
		if access != scsi.AccessTransitioning {
			if err := d.measure(alive, p, u, f); err != nil {
				return err
			}
		}
		*pause = backoff{}
		state, next := PathStandby, pollInterval
		switch access {
		case scsi.AccessOptimized, scsi.AccessNonOptimized, scsi.AccessLBADependent:
			state = PathReady
		case scsi.AccessTransitioning:
			next = longestRetry
		}
		d.setPath(p, state, access, nil)
		select {
		case <-alive.Done():
			return context.Cause(alive)
		case <-p.poll:
		case <-time.After(next):
		}
	}
}

// measure compares the size and the format on a path that has not matched yet.
func (d *Disk) measure(ctx context.Context, p *path, u unit, f *findings) error {
	if d.hasMatched(p) {
		return nil
	}
	if err := f.readCapacity(ctx, u); isLost(err) {
		return err
	} else if err != nil {
		return nil // a standby port need not tell, and admit will ask again, before any I/O
	}
	current := d.State() == Running
	if current && f.size() > d.size.Load() { // not every target announces growth
		_, err := d.Rescan(ctx)
		current = err == nil
	}
	return d.matchPath(p, f, current)
}

// access returns the ALUA state of the port that u goes through.
func (f *findings) access(ctx context.Context, u unit) (scsi.AccessState, error) {
	if !f.inquiry.ALUA || !f.id.HasPortGroup {
		return scsi.AccessOptimized, nil
	}
	groups, err := ask(ctx, u, 1024, func(n int) scsi.CDB { return scsi.ReportTargetPortGroups(uint32(n)) }, scsi.ParsePortGroups)
	for _, g := range groups {
		if g.ID == f.id.PortGroup {
			return g.State, nil
		}
	}
	return scsi.AccessOptimized, optional(err)
}
