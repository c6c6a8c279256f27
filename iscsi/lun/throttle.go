package lun

import "time"

// throttle holds what is in flight to what the target and the link can take.
type throttle struct {
	depth, most int // commands
	successes   int

	// The Linux target ends the connection unless it has all the data of a write
	// within 3 s of its command, however many others are ahead of it. So the bytes
	// of writes in flight are held to what the link moves in well under that.
	writing, writeLimit int
}

const (
	// successesPerStep is how many commands must pass before one more is risked.
	successesPerStep = 256

	minWriteLimit, maxWriteLimit = 512 << 10, 16 << 20
	// The limit grows with each write that takes less than quickWrite, and shrinks
	// with each that takes more than slowWrite.
	quickWrite, slowWrite = 250 * time.Millisecond, 750 * time.Millisecond
)

func newThrottle(depth int) throttle {
	return throttle{depth: depth, most: depth, writeLimit: minWriteLimit}
}

// full records that the target had no room beside inFlight commands.
func (t *throttle) full(inFlight int) { t.depth, t.successes = min(t.depth, inFlight), 0 }

func (t *throttle) passed() {
	if t.depth < t.most {
		if t.successes++; t.successes == successesPerStep {
			t.depth, t.successes = t.depth+1, 0
		}
	}
}

// sent counts c. The clock is read only when the limit matters.
func (t *throttle) sent(c *command) {
	if c.sentAt = (time.Time{}); c.Write {
		if t.writing += c.size; t.writing > t.writeLimit/2 {
			c.sentAt = time.Now()
		}
	}
}

func (t *throttle) returned(c *command) {
	if !c.Write {
		return
	}
	n := c.size
	if t.writing -= n; c.sentAt.IsZero() {
		return
	}
	if took := time.Since(c.sentAt); took < quickWrite {
		t.writeLimit = min(t.writeLimit+n, maxWriteLimit)
	} else if took > slowWrite {
		t.writeLimit = max(t.writeLimit-2*n, minWriteLimit)
	}
}
