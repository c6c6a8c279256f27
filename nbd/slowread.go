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

// remainder is the rest of a reply: some bytes, and then a range of the Disk. It is part of a clientState.
type remainder struct {
	Bytes     []byte
	Off, Size int64
}

// remainder returns that of the first reply. It has a copy of the piece under way. It needs the turn.
func (r *replier) remainder() remainder {
	s := r.batch[0]
	pieceLen, sent := len(r.conn.piece(&r.spare)), max(r.sent-len(s.head), 0)
	end := min((sent/pieceLen+1)*pieceLen, len(s.data))
	return remainder{slices.Concat(s.head[r.sent-sent:], s.data[sent:end]), s.Off + int64(end), int64(len(s.data) - end)}
}

// catchUp sends the first reply of a lagging client. It needs the turn, and returns as settle does.
func (r *replier) catchUp() (more bool) {
	r.settle(0, nil) // for the queue
	first, rest := r.batch[0], r.remainder()
	r.returnBuffer(first)
	r.parkBatch()

	err := r.finishLag(rest)
	if len(r.conn.owed) > 0 {
		r.keepFailures(r.batch[:1]) // as in divert
	}
	r.sent = 0
	return r.settle(len(first.head), err) // first has no data any more
}

// finishLag sends what stands between a lagging client and its other replies.
func (r *replier) finishLag(owed ...remainder) (err error) {
	for ; len(owed) > 0 && err == nil; owed = owed[1:] {
		err = r.sendRemainder(owed[0])
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endLag()
	return err
}

// sendRemainder keeps what is left for the next Server, once replies are diverted.
func (r *replier) sendRemainder(rest remainder) error {
	for c := r.conn; len(rest.Bytes) > 0 || rest.Size > 0; {
		if c.diverted.Load() {
			c.owed = append(c.owed, rest)
			break
		}
		if len(rest.Bytes) == 0 {
			piece := c.piece(&r.spare)
			piece = piece[:min(int64(len(piece)), rest.Size)]
			if err := c.movePiece(block.Request{Op: block.OpRead, Off: rest.Off}, piece); err != nil {
				return fmt.Errorf("%w in the middle of a reply, whose rest could not be read again: %w", errStalled, err)
			}
			rest = remainder{piece, rest.Off + int64(len(piece)), rest.Size - int64(len(piece))}
			continue
		}
		n, err := r.writeSome([][]byte{rest.Bytes}, 0)
		if err != nil {
			return err
		}
		rest.Bytes = rest.Bytes[n:]
	}
	return nil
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

// resume submits reads that were parked. A connection that only stopped still owes their replies.
func (r *replier) resume(reads []*slot) {
	c := r.conn
	for _, s := range reads {
		if r.park(s) {
			continue
		}
		err, diverted := c.open.Err(), c.diverted.Load() // divert needs no data
		if err == nil && !diverted {
			s.Buf, err = c.borrow(c.open, int(s.Size))
		}
		if err != nil || diverted {
			s.Buf = nil
			r.answer(s, statusOf(err), err)
			r.BatchEnd()
			continue
		}
		c.disk.Submit(&s.Request)
		c.disk.Kick()
	}
}
