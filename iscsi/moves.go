package iscsi

import "sync"

// Moves remembers permanent redirects, so that a target is found again once its
// old portal is gone. The zero value is ready. Logins may share it.
type Moves struct {
	mu    sync.Mutex
	moves map[origin]move
}

// origin is where a login was told to start.
type origin struct{ portal, target string }

type move struct {
	portal string
	skip   bool // the last login timed out there, so it is the origin's turn
}

// change calls f with the moves, unless m is nil.
func (m *Moves) change(f func(map[origin]move)) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.moves == nil {
		m.moves = map[origin]move{}
	}
	f(m.moves)
}

func (m *Moves) record(from origin, portal string) {
	m.change(func(moves map[origin]move) { moves[from] = move{portal: portal} })
}

func (m *Moves) forget(from origin) {
	m.change(func(moves map[origin]move) { delete(moves, from) })
}

// next returns the new portal, if there is one and it has the turn.
func (m *Moves) next(from origin) (portal string, ok bool) {
	m.change(func(moves map[origin]move) {
		to, known := moves[from]
		portal, ok = to.portal, known && !to.skip
	})
	return portal, ok
}

// skip says whether the next login starts at the origin.
func (m *Moves) skip(from origin, skip bool) {
	m.change(func(moves map[origin]move) {
		if to, known := moves[from]; known {
			moves[from] = move{to.portal, skip}
		}
	})
}
