package nbd

import "github.com/iserctl/iserctl/block"

// zeroChunk is the size of the writes that stand in for WRITE_ZEROES.
const zeroChunk = 1 << 20

// writeZeroes does the work of s with plain writes, for a Disk that has no
// OpWriteZeroes. The driver goes on sending the command if an earlier user of
// the device offered it, and does not fall back when it fails.
//
// It is rare, so it gets a goroutine and goes one write at a time.
func writeZeroes(c *conn, out *replier, s *slot) {
	var err error
	for off, end := s.Off, s.Off+s.Size; off < end && err == nil && c.ctx.Err() == nil; off += zeroChunk {
		var buf []byte
		if buf, err = c.borrow(c.ctx, int(min(end-off, zeroChunk))); err == nil {
			clear(buf)
			err = runNow(c.disk, block.Request{Op: block.OpWrite, FUA: s.FUA, Off: off}, buf)
			c.disk.Return(buf)
		}
	}
	if c.ctx.Err() != nil {
		out.abandon(s) // the driver repeats it for the next server
		return
	}
	out.answer(s, statusOf(err), err)
	out.BatchEnd()
}
