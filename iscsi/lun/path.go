package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// PathState is the health of a path.
type PathState uint8

// The states of a path.
const (
	PathDown    PathState = iota // it cannot be reached, or not yet
	PathForeign                  // it leads to another volume
	PathStandby                  // it leads to the LUN, but its port takes no I/O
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
	// Err is why the path is down or foreign, or in standby although its access state allows I/O.
	Err error
}

// path is a way to the LUN. Where there are several, each has a watcher with a
// small session of its own, so that its health is known before it is needed.
type path struct {
	index int
	route Route
	poll  signal // makes the watcher ask for the state now

	// The Disk's mutex guards the rest.
	Path
	alive       context.Context         // ends with the watcher's session
	recheck     context.CancelCauseFunc // ends that session, so that the next one asks who the LUN is
	trusted     time.Time               // from when the path is steady enough to return to
	joinPause   time.Duration           // grows with each failed try to spread over it
	refused     time.Time               // when it was last left because it could not serve
	canActivate bool                    // in standby, it can be asked to become active
	activated   time.Time               // when it was last asked
	written     uint64                  // cache.written when it was last left
	matched     bool                    // it has shown the volume with the size that the others had
	mismatched  bool                    // it has shown another
	serial      string                  // that it showed when it matched
}

// pathSet has a bit for each path.
type pathSet uint32

func (p *path) bit() pathSet { return 1 << p.index }

// Paths returns the state of each path, in the order of Config.Paths.
func (d *Disk) Paths() []Path {
	d.mu.Lock()
	defer d.mu.Unlock()
	paths := make([]Path, len(d.paths))
	for i, p := range d.paths {
		if paths[i] = p.Path; d.uses(p) {
			paths[i].State, paths[i].Err = PathActive, nil
		}
	}
	return paths
}

// uses reports whether p has a link. The caller holds d.mu.
func (d *Disk) uses(p *path) bool {
	return slices.ContainsFunc(d.links, func(l *link) bool { return l.path == p })
}

// sighting is what a watcher found.
type sighting struct {
	state       PathState
	access      scsi.AccessState
	err         error
	canActivate bool
}

// setPath records a sighting, and reports it if it is news.
func (d *Disk) setPath(p *path, seen sighting) {
	d.mu.Lock()
	old := p.Path
	p.State, p.Access, p.Err, p.canActivate = seen.state, seen.access, seen.err, seen.canActivate
	if seen.state == PathStandby && seen.canActivate && !d.cfg.NoTransition {
		d.sparePaths.Or(uint32(p.bit()))
	} else {
		d.sparePaths.And(^uint32(p.bit()))
	}
	if seen.state != PathReady {
		d.readyPaths.And(^uint32(p.bit()))
	} else if old.State != PathReady {
		d.readyPaths.Or(uint32(p.bit()))
		p.refused = time.Time{} // its state was the reason
		// To spread over a path that was never seen to fail takes no I/O off another.
		if !d.cfg.Spread || old.State != PathDown || old.Err != nil {
			p.trusted = time.Now().Add(d.steadyAfter())
		}
	}
	inUse := d.uses(p)
	d.mu.Unlock()
	if seen.state == PathForeign && inUse { // not every target tells the sessions that it has
		d.health.announce()
	}
	if old.State != seen.state || old.Access != seen.access || old.Err == nil && seen.err != nil {
		d.events.report(Event{Kind: EventPathChanged, Portal: p.Portal, Err: seen.err, State: seen.state, Access: seen.access})
		d.pathNews.send()
	}
}

// pollPaths has every watcher look at its path now. It does not block.
func (d *Disk) pollPaths() {
	for _, p := range d.paths {
		p.poll.send()
	}
}

func failedState(err error) PathState {
	switch {
	case errors.Is(err, ErrDifferentLUN):
		return PathForeign
	case isPassive(err):
		return PathStandby
	}
	return PathDown
}
