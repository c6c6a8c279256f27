package iwarp

// Progress returns a number that grows while the peer writes to a region or asks to read
// one, or a backlog leaves. Only one goroutine may call it.
func (c *conn) Progress() uint64 { return c.accesses.Load() + c.drain.Taken(c.sock) }

// notePartial counts a tagged segment of which only a part is in. On a slow link, one can take seconds.
func (r *receiver) notePartial() {
	if b := r.buf[r.start:r.end]; len(b) > lengthLen+taggedLen && b[lengthLen]&flagTagged != 0 {
		r.accesses.Add(1)
	}
}
