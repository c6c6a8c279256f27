package lun

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// tally is a counter with a part for each queue, so that no two write one cache line.
// The parts only grow by one, so their sum is what the total was at some moment of Load.
type tally []struct {
	_ cpu.CacheLinePad
	n atomic.Uint64
	_ cpu.CacheLinePad
}

func (t tally) add(queue int) { t[queue].n.Add(1) }

func (t tally) Load() (sum uint64) {
	for i := range t {
		sum += t[i].n.Load()
	}
	return sum
}
