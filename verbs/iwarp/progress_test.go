package iwarp

import (
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
)

func TestAccessesAreProgressAndSendsAreNot(t *testing.T) {
	e, p := connected(t, testSide())
	_, sink := e.Register(0, verbstest.Sink(make([]byte, 4096)))
	_, source := e.Register(1, verbstest.Source(junk))
	c, msn := e.Conn.(*conn), uint32(0)
	moves := func(segs ...[]byte) bool {
		before := c.Progress()
		msn++
		p.send(append(segs, sendSeg(msn, junk))...)
		e.NextMessage()
		return c.Progress() != before
	}
	if moves() || !moves(writeSeg(sink.Key, sink.Base, junk)) || !moves(readSeg(1, source.Key, source.Base, 1)) {
		t.Error("a Send counts, or a Write or a Read does not")
	}

	before := c.Progress()
	p.put(framed(writeSeg(sink.Key, sink.Base, make([]byte, 4096)))[:100])
	for start := time.Now(); c.Progress() == before; time.Sleep(time.Millisecond) {
		if time.Since(start) > verbstest.Patience {
			t.Fatal("a part of a Write does not count")
		}
	}
}
