package spin

import (
	"sync"
	"time"
)

const (
	// spellTime outlasts the round trip of a small request on one machine.
	spellTime = 150 * time.Microsecond
	// After a spell that found nothing, there is none for twice as many inputs
	// as the last time, up to maxRest. So a slow peer costs next to no CPU.
	maxRest = 256
)

// spell is the time for which an Adaptive process polls after its last input.
type spell struct {
	mu         sync.Mutex
	on         bool
	vain       int       // looks since the last input
	began      time.Time // of the first of them
	rest, left int
}

var adaptive spell

// found notes an input.
func (s *spell) found() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.vain > 0:
		s.rest /= 2
	case s.left > 0:
		s.left--
		return
	}
	s.on, s.vain = true, 0
}

// goesOn reports whether to look again. vain says that the last look found nothing.
func (s *spell) goesOn(vain bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.on || !vain {
		return s.on
	}
	if s.vain++; s.vain == 1 {
		s.began = time.Now()
	} else if time.Since(s.began) > spellTime {
		s.rest = min(2*s.rest+1, maxRest)
		s.on, s.vain, s.left = false, 0, s.rest
	}
	return s.on
}

// isQuiet reports whether the other sources have had a look in vain too.
func (s *spell) isQuiet() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vain > 1
}
