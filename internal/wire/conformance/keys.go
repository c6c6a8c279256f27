package conformance

import (
	"bytes"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/verbs"
)

func (s *suite) mapTakesTheTag(t T) {
	client, _ := s.pair(t)
	for _, tag := range []uint8{1, 255, 0} {
		m := Source(Pattern(8))
		m.Tag = tag
		r, w := client.Register(0, m)
		if w.Key == 0 || uint8(w.Key) != tag {
			t.Errorf("tag %#x gave the key %#x", tag, w.Key)
		}
		client.Invalidate(r)
	}
}

func (s *suite) mapFromOffset(t T) {
	const offset = 33
	client, server := s.pair(t)
	list := [][]byte{Pattern(100), Pattern(1), Pattern(70001)}
	want := bytes.Join(list, nil)[offset:]
	m := Source(list...)
	m.Offset = offset
	_, w := client.Register(0, m)
	clear(list)
	if w.Mapped != len(want) || w.Len != w.Mapped {
		t.Fatalf("window %+v, want %d bytes", w, len(want))
	}
	wantBytes(t, "the window", pull(server, w), want)
}

// A provider may take another path for Config.Memory, without a copy.
func (s *suite) buffersInTheArenaMoveBothWays(t T) {
	const n = 70001
	a, b := side(), side()
	a.Config.Memory, b.Config.Memory = make([]byte, 3*n), make([]byte, 3*n)
	client, server := s.connect(t, a, b)
	near, far := a.Config.Memory[n:2*n], b.Config.Memory[n:2*n]
	want := slices.Concat(make([]byte, n), Pattern(n), make([]byte, n))

	copy(far, Pattern(n))
	r, w := client.Register(0, Sink(near))
	push(server, client, far, w.Key, w.Base)
	client.Invalidate(r)
	wantBytes(t, "the arena that was written to", a.Config.Memory, want)

	clear(far)
	_, w = client.Register(1, Source(near))
	s.wantFilled(t, server.Invalidate(read(server, far, w.Key, w.Base)), n)
	wantBytes(t, "the arena that was read into", b.Config.Memory, want)
}

func (s *suite) mapStopsAtTheLimit(t T) {
	client, server := s.pair(t)
	m := Source(Pattern(2 * regionLen))
	m.Offset = 512
	_, w := client.Register(0, m)
	if w.Mapped != regionLen || w.Len != regionLen {
		t.Fatalf("window %+v, want %d bytes", w, regionLen)
	}
	wantBytes(t, "the window", pull(server, w), m.Data[0][512:][:regionLen])
}

func (s *suite) unpostedRegionIsReusable(t T) {
	client, server := s.pair(t)
	r, _ := client.Map(0, Source(Pattern(10)))
	r.Finish()
	_, w := client.Register(0, Source(Pattern(20)))
	wantBytes(t, "the window", pull(server, w), Pattern(20))
}

func (s *suite) filledStopsAtAHole(t T) {
	client, server := s.pair(t)
	r, w := client.Register(0, Sink(make([]byte, 300)))
	for _, off := range []uint64{0, 200, 0} { // as many bytes as the window has
		push(server, client, Pattern(100), w.Key, w.Base+off)
	}
	s.wantFilled(t, client.Invalidate(r), 100)
}

func (s *suite) sendInvalidates(t T) {
	client, server := s.pair(t)
	buf := make([]byte, 100)
	r, w := client.Register(0, Sink(buf))
	server.Invalidate(write(server, Pattern(100), w.Key, w.Base))
	wr := Send([]byte("done"))
	wr.RemoteKey = w.Key
	server.Do(wr)
	if got := client.NextMessage().Invalidated; got != w.Key {
		t.Fatalf("the Send invalidated %#x, want %#x", got, w.Key)
	}
	s.wantFilled(t, r.Finish(), 100)
	write(server, make([]byte, 100), w.Key, w.Base)
	wantRefusal(t, server, client)
	wantBytes(t, "memory", buf, Pattern(100))
}

// wantRefusal checks that what from has posted ends the link. A Send behind it
// shows without a long wait that it did not.
func wantRefusal(t T, from, to *End) {
	t.Helper()
	wr := Send(nil)
	wr.Fence = true
	_ = from.Post([]verbs.WR{wr}) // the link may have ended
	from.Kick()
	if to.outlived() {
		t.Fatal("the access was allowed")
	}
	wantFailure(t, from, to)
}

// refuse checks that a Write, and then a Read, of 100 bytes ends the link and
// moves no byte. aim prepares the owner of buf, and says where to go.
func (s *suite) refuse(t T, aim func(owner *End, buf []byte, allowed verbs.Mapping) (verbs.Key, uint64)) {
	t.Run("Write", func(t T) {
		client, server := s.pair(t)
		buf := make([]byte, 300)
		key, addr := aim(client, buf[100:200], Sink(buf[100:200]))
		write(server, Pattern(100), key, addr)
		wantRefusal(t, server, client)
		wantBytes(t, "the owner's memory", buf, make([]byte, 300))
	})
	t.Run("Read", func(t T) {
		client, server := s.pair(t)
		data, buf := Pattern(300), make([]byte, 100)
		key, addr := aim(client, data[100:200], Source(data[100:200]))
		read(server, buf, key, addr)
		wantRefusal(t, server, client)
		wantBytes(t, "the reader's memory", buf, make([]byte, 100))
	})
}

func (s *suite) deadKeyIsRefused(t T) {
	s.refuse(t, func(owner *End, _ []byte, m verbs.Mapping) (verbs.Key, uint64) {
		r, w := owner.Register(0, m)
		owner.Invalidate(r)
		return w.Key, w.Base
	})
}

func (s *suite) oldTagIsRefused(t T) {
	s.refuse(t, func(owner *End, _ []byte, m verbs.Mapping) (verbs.Key, uint64) {
		r, w := owner.Register(0, m)
		owner.Invalidate(r)
		m.Tag++
		owner.Register(0, m)
		return w.Key, w.Base
	})
}

func (s *suite) rightsAreEnforced(t T) {
	s.refuse(t, func(owner *End, buf []byte, allowed verbs.Mapping) (verbs.Key, uint64) {
		other := Source(buf)
		if allowed.Access == other.Access {
			other = Sink(buf)
		}
		_, w := owner.Register(0, other)
		return w.Key, w.Base
	})
}

func (s *suite) boundsAreEnforced(t T) {
	for name, shift := range map[string]int64{"before": -1, "behind": 1} {
		t.Run(name, func(t T) {
			s.refuse(t, func(owner *End, _ []byte, m verbs.Mapping) (verbs.Key, uint64) {
				_, w := owner.Register(0, m)
				return w.Key, w.Base + uint64(shift)
			})
		})
	}
}

func (s *suite) secondRegistrationEndsTheLink(t T) { s.misuse(t, verbs.OpRegister, verbs.OpRegister) }

func (s *suite) secondInvalidationEndsTheLink(t T) {
	s.misuse(t, verbs.OpRegister, verbs.OpInvalidate, verbs.OpInvalidate)
}

func (s *suite) misuse(t T, ops ...verbs.Op) {
	client, server := s.pair(t)
	r, _ := client.Map(0, Source(Pattern(8)))
	var chain []verbs.WR
	for _, op := range ops {
		chain = append(chain, verbs.WR{Op: op, Region: r})
	}
	chain[len(chain)-1].ID = 4711
	// A provider may notice in Post or later.
	_ = client.Post(slices.Concat(chain, []verbs.WR{Send(nil)}))
	client.Kick()
	if err := client.Cause(); err == nil || !strings.Contains(err.Error(), "4711") {
		t.Errorf("cause = %v, want one that names request 4711", err)
	}
	wantFailure(t, server)
	server.WantNothing()
}
