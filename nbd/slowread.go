package nbd

import (
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/block"
)

// A client that is slow to take its replies lags, and then holds none of the Disk's memory:
//
//  1. The data of its reads is dropped, and they are parked. So are new ones.
//  2. The reply under way is finished in pieces, each read again when its turn comes.
//  3. The lag ends with that reply, and the parked reads go to the Disk.
//
// A read may see any write that overlaps it before its reply has ended, so the
// client cannot tell. Each block comes whole from one reading.

// stuck reports whether a reply that was ready at the last sample has not gone out.
func (r *replier) stuck(seen *uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := *seen
	*seen = r.answered
	return r.retired < before
}

// beginLag reports whether it did. The caller then wakes the writer.
func (r *replier) beginLag() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.busy && !r.lagging.Swap(true)
}

// park does nothing unless the client lags. Then it takes the buffer of s, and
// parks s if it is a good read. Any other slot stays with the caller.
func (r *replier) park(s *slot) (parked bool) {
	if !r.lagging.Load() {
		return false
	}
	isRead := s.Op == block.OpRead && s.status == statusOK
	if r.returnBuffer(s); !isRead {
		return false
	}
	r.mu.Lock()
	lagging := r.lagging.Load()
	if lagging {
		r.parked = append(r.parked, s)
	}
	r.mu.Unlock()
	if !lagging { // it ended just now
		go r.resume([]*slot{s})
	}
	return true
}

// catchUp sends the first reply of a lagging client. It needs the turn, and returns as settle does.
func (r *replier) catchUp() (more bool) {
	r.settle(0, nil) // for the queue
	first, size := r.batch[0], len(r.batch[0].data)
	piece := r.conn.piece(&r.spare)
	start := max(r.sent-len(first.head), 0) / len(piece) * len(piece)
	piece = piece[:copy(piece, first.data[start:])]
	r.returnBuffer(first)
	r.parkBatch()

	err := r.sendAll([][]byte{first.head, piece}, r.sent-start)
	for start += len(piece); err == nil && start < size; start += len(piece) {
		piece = piece[:min(len(piece), size-start)]
		if err = r.conn.movePiece(block.Request{Op: block.OpRead, Off: first.Off + int64(start)}, piece); err == nil {
			err = r.sendAll([][]byte{piece}, 0)
		} else {
			err = fmt.Errorf("%w in the middle of a reply, whose rest could not be read again: %w", errStalled, err)
		}
	}

	r.mu.Lock()
	r.endLag()
	r.mu.Unlock()
	r.sent = 0
	return r.settle(len(first.head), err) // first has no data any more
}

// endLag needs mu.
func (r *replier) endLag() {
	r.lagging.Store(false)
	if r.parked != nil {
		go r.resume(r.parked)
		r.parked = nil
	}
}

// parkBatch calls park for all but the first slot.
func (r *replier) parkBatch() {
	rest := slices.DeleteFunc(r.batch[1:], r.park)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retired += uint64(len(r.batch) - 1 - len(rest))
	r.batch = r.batch[:1+len(rest)]
}

func (r *replier) sendAll(bufs [][]byte, skip int) error {
	total := 0
	for _, b := range bufs {
		total += len(b)
	}
	for skip < total {
		n, err := r.writeSome(bufs, skip)
		if err != nil {
			return err
		}
		skip += n
	}
	return nil
}

// resume submits reads that were parked. A connection that only stopped still owes their replies.
func (r *replier) resume(reads []*slot) {
	c := r.conn
	for _, s := range reads {
		if r.park(s) {
			continue
		}
		var err error
		if err = c.open.Err(); err == nil {
			s.Buf, err = c.borrow(c.open, int(s.Size))
		}
		if err != nil {
			s.Buf = nil
			r.answer(s, statusOf(err), err)
			r.BatchEnd()
			continue
		}
		c.disk.Submit(&s.Request)
		c.disk.Kick()
	}
}
