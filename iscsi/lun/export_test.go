package lun

import (
	"sync"

	"github.com/iserctl/iserctl/block"
)

// LockAllBut takes the Disk's locks and those of every queue but one, until unlock.
func (d *Disk) LockAllBut(own block.Queue) (unlock func()) {
	locks := []*sync.Mutex{&d.mu, &d.cache.mu, &d.health.mu}
	for _, q := range d.queues {
		if block.Queue(q) != own {
			locks = append(locks, &q.mu)
		}
	}
	for _, l := range locks {
		l.Lock()
	}
	return func() {
		for _, l := range locks {
			l.Unlock()
		}
	}
}
