package vhostclient

import "fmt"

type slot struct {
	queue int
	head  uint16
}

// flight is what the requests of both disks have in common.
type flight struct {
	Table   Span // of its descriptors
	Written int  // what the used ring says

	slot
	done bool
}

// pending has the requests that are prepared or offered, and not yet used.
type pending map[slot]*flight

// await returns when the back end has used f, and notes the others that it uses meanwhile.
func (p pending) await(ring *Ring, f *flight) error {
	for !f.done {
		head, written, err := ring.Await()
		if err != nil {
			return err
		}
		used := p[slot{f.queue, head}]
		if used == nil {
			return fmt.Errorf("the back end has used descriptor %d, which it did not have", head)
		}
		used.done, used.Written = true, written
		delete(p, used.slot)
	}
	return nil
}
