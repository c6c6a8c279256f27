package nbd

// zeroChunk is the size of the writes that stand in for WRITE_ZEROES.
const zeroChunk = 1 << 20

// writeZeroes does the work of s with plain writes, for a Disk that has no
// OpWriteZeroes. The driver goes on sending the command if an earlier user of
// the device offered it, and does not fall back when it fails.
//
// It is rare, so it gets a goroutine and goes one write at a time.
func writeZeroes(c *conn, out *replier, s *slot) {
	var err error
	done := make(waiter, 1)
	for off, end := s.Off, s.Off+s.Size; off < end && err == nil && c.ctx.Err() == nil; off += zeroChunk {
		req := Request{Op: OpWrite, FUA: s.FUA, Off: off, Size: min(end-off, zeroChunk), Owner: done}
		if req.Buf, err = c.disk.Borrow(c.ctx, int(req.Size)); err == nil {
			clear(req.Buf)
			c.disk.Submit(&req)
			c.disk.Kick()
			err = <-done
			c.disk.Return(req.Buf)
		}
	}
	if c.ctx.Err() != nil {
		out.abandon(s) // the driver repeats it for the next server
		return
	}
	out.answer(s, statusOf(err))
	out.BatchEnd()
}

// waiter is the Owner of one request at a time.
type waiter chan error

func (w waiter) Complete(_ *Request, err error) { w <- err }
func (w waiter) BatchEnd()                      {}
