package vhostblk

import "github.com/iserctl/iserctl/block"

// stage submits a read or a write with a buffer of its lane's, or else stalls it.
func (q *queue) stage(r *request) {
	if r.Size <= block.MaxPayload {
		r.Buf = q.buffers.TryBorrow(int(r.Size))
	}
	if r.Buf == nil {
		q.stalled = r
		return
	}
	q.submitStaged(r)
}

func (q *queue) submitStaged(r *request) {
	if q.fill(r, 0) {
		q.lane.Submit(&r.Request)
	} else {
		q.Complete(&r.Request, errOutside)
	}
}

// unstall waits until the stalled request, if there is one, has its memory.
func (q *queue) unstall() {
	r := q.stalled
	if r == nil {
		return
	}
	q.stalled = nil
	defer q.kick()
	if r.Size > block.MaxPayload {
		q.end(r, q.runInPieces(r))
		return
	}
	var err error
	if r.Buf, err = q.buffers.Borrow(q.ring.Connection(), int(r.Size)); err != nil {
		q.end(r, err)
		return
	}
	q.submitStaged(r)
}

// runInPieces does a request that no buffer can hold, and waits for it.
func (q *queue) runInPieces(r *request) (err error) {
	if r.Size > q.disk.Geometry().Size-r.Off || r.Size%int64(q.geometry.BlockSize) != 0 { // the Disk would see it too late
		return block.ErrInvalid
	}
	for at := int64(0); at < r.Size && err == nil; at += block.MaxPayload {
		piece := r.Request
		piece.Off, piece.Size = r.Off+at, min(r.Size-at, block.MaxPayload)
		if r.Buf, err = q.buffers.Borrow(q.ring.Connection(), int(piece.Size)); err != nil {
			return err
		}
		if piece.Buf, err = r.Buf, errOutside; q.fill(r, int(at)) {
			err = block.Do(q.lane, piece)
		}
		q.unstage(r, int(at), err)
	}
	return err
}

// fill copies a write into its buffer, from byte at of the data. If that fails, the connection is lost.
func (q *queue) fill(r *request, at int) bool {
	return r.Op == block.OpRead || r.chain.Readable.Read(r.Buf, headerLen+at)
}

// unstage copies a read that has succeeded to the guest, and returns the buffer.
func (q *queue) unstage(r *request, at int, err error) {
	if err == nil && r.Op == block.OpRead {
		r.chain.Writable.Write(r.Buf, at)
	}
	q.buffers.Return(r.Buf)
	r.Buf = nil
}
