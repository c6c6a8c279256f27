package nbd

import "github.com/iserctl/iserctl/block"

// A client that is slow to send the data of a write loses the write's buffer. What
// has come goes to the Disk, and the rest follows in pieces. If the client leaves
// before the end, the Disk keeps a part of a write that was never answered.

// shed gives back the buffer of the write whose data is awaited, if there is one.
func (r *receiver) shed() {
	s := r.slot
	if s == nil || s.Buf == nil {
		return
	}
	got := len(s.Buf) - len(r.missing)
	r.stored = got - got%len(r.conn.piece(&r.spare))
	r.nextPiece()
	r.missing = r.missing[copy(r.missing, s.Buf[r.stored:got]):]
	if r.stored > 0 {
		r.noteStored(runNow(r.conn.disk, r.part(0), s.Buf[:r.stored]))
	}
	r.out.returnBuffer(s)
}

func (r *receiver) nextPiece() {
	r.piece = r.spare[:min(len(r.spare), int(r.slot.Size)-r.stored)]
	r.missing = r.piece
}

// storePiece writes the piece that is now whole, and prepares for the next if there is one.
func (r *receiver) storePiece() {
	if r.verdict == statusOK {
		r.Idle()
		r.noteStored(r.conn.movePiece(r.part(r.stored), r.piece))
	}
	r.stored += len(r.piece)
	r.nextPiece()
}

// part returns the request for the write's data from start on. An earlier flush
// that is still under way could be the only one to hear that the part was lost.
func (r *receiver) part(start int) block.Request {
	return block.Request{Op: block.OpWrite, Off: r.slot.Off + int64(start), FUA: r.slot.FUA || r.out.progress().pending > 1}
}

func (r *receiver) noteStored(err error) { r.verdict, r.out.wrote = statusOf(err), true }
