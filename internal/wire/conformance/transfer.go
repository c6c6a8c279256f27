package conformance

import (
	"bytes"
	"slices"

	"github.com/iserctl/iserctl/verbs"
)

// transferSizes has every pad, and sizes around one and two of the largest segments.
var transferSizes = []int{1, 2, 3, 4, 4096, 64751, 64752, 64753, 65537, 129505, regionLen}

func (s *suite) sendsArriveInOrder(t T) {
	client, server := s.pair(t)
	sizes := []int{0, 1, 2, 3, 4, 76, 4097, messageLen}
	for _, ends := range [][2]*End{{client, server}, {server, client}} {
		for _, n := range sizes {
			msg := Pattern(n)
			ends[0].Do(verbs.WR{Op: verbs.OpSend, Local: [][]byte{msg[:n/3], nil, msg[n/3:]}})
		}
		ends[0].Nudge()
		for _, n := range sizes {
			m := ends[1].NextMessage()
			wantBytes(t, "the message", m.Data, Pattern(n))
			if m.Invalidated != 0 {
				t.Errorf("a plain Send invalidated %#x", m.Invalidated)
			}
		}
	}
	client.WantNothing()
	server.WantNothing()
}

func (s *suite) postCopiesSends(t T) {
	client, server := s.pair(t)
	msg := Pattern(100)
	chain := []verbs.WR{Send(msg)}
	if err := client.Post(chain); err != nil {
		t.Fatal(err)
	}
	clear(msg)
	clear(chain[0].Local)
	clear(chain)
	client.Kick()
	wantBytes(t, "the message", server.NextMessage().Data, Pattern(100))
}

func (s *suite) overlongSendEndsTheLink(t T) {
	t.Run("for the sender", func(t T) {
		client, server := s.pair(t)
		if client.Post([]verbs.WR{Send(Pattern(messageLen + 1))}) == nil {
			t.Error("Post took it")
		}
		wantFailure(t, client, server)
	})
	t.Run("for the receiver", func(t T) {
		short := side()
		short.Config.ReceiveLen = 128
		client, server := s.connect(t, side(), short)
		client.Do(Send(Pattern(129)))
		wantFailure(t, client, server)
		server.WantNothing()
	})
}

func (s *suite) unsignalledWorkGivesCreditsBack(t T) {
	client, server := s.pair(t)
	for range 10 {
		client.Do(slices.Repeat([]verbs.WR{Send([]byte("x"))}, queueLen)...)
		for range queueLen {
			server.NextMessage()
		}
		settle(server, client)
	}
	client.WantNothing()
}

func (s *suite) writeFillsTheWindow(t T) {
	client, server := s.pair(t)
	for i, n := range transferSizes {
		buf := make([]byte, 1+n+1)
		m := Sink(buf[1 : 1+n])
		m.Tag = uint8(i)
		r, w := client.Register(0, m)
		if w.Key == 0 || w.Len != n || w.Mapped != n {
			t.Fatalf("%d bytes gave the window %+v", n, w)
		}
		push(server, client, Pattern(n), w.Key, w.Base)
		s.wantFilled(t, client.Invalidate(r), n)
		wantBytes(t, "memory", buf, slices.Concat([]byte{0}, Pattern(n), []byte{0}))
	}
}

// cut divides b into as many elements as a request may have.
func (s *suite) cut(b []byte) [][]byte {
	return slices.Collect(slices.Chunk(b, len(b)/s.caps.MaxSGE+1))
}

func (s *suite) writeFromLocalList(t T) {
	client, server := s.pair(t)
	buf := make([]byte, regionLen)
	r, w := client.Register(0, Sink(buf))
	list := s.cut(Pattern(len(buf)))
	wr := verbs.WR{Op: verbs.OpWrite, Local: list, RemoteKey: w.Key, RemoteAddr: w.Base, Signal: true, ID: 1}
	if err := server.Post([]verbs.WR{wr}); err != nil {
		t.Fatal(err)
	}
	clear(list)
	server.Kick()
	server.WantCompleted(1)
	settle(server, client)
	client.Invalidate(r)
	wantBytes(t, "memory", buf, Pattern(len(buf)))
}

func (s *suite) readFillsTheRegion(t T) {
	client, server := s.pair(t)
	data := Pattern(regionLen)
	_, w := client.Register(0, Source(data))
	for _, n := range transferSizes {
		buf, off := make([]byte, n), regionLen-n
		s.wantFilled(t, server.Invalidate(read(server, buf, w.Key, w.Base+uint64(off))), n)
		wantBytes(t, "memory", buf, data[off:])
	}
}

func (s *suite) readIntoLocalList(t T) {
	client, server := s.pair(t)
	_, w := client.Register(0, Source(Pattern(regionLen)))
	buf := make([]byte, w.Len)
	server.Do(verbs.WR{Op: verbs.OpRead, Local: s.cut(buf), RemoteKey: w.Key, RemoteAddr: w.Base, Signal: true, ID: 1})
	server.WantCompleted(1)
	wantBytes(t, "memory", buf, Pattern(regionLen))
}

func (s *suite) readWithInvalidate(t T) {
	client, server := s.pair(t)
	_, w := client.Register(0, Source(Pattern(regionLen)))
	for tag := range uint8(2) { // the second registration works only if the first is gone
		buf := make([]byte, w.Len)
		m := Sink(buf)
		m.Tag = tag
		r, _ := server.Map(0, m)
		server.Do(verbs.WR{Op: verbs.OpRegister, Region: r},
			verbs.WR{Op: verbs.OpReadInvalidate, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base, Signal: true, ID: 1})
		server.WantCompleted(1)
		s.wantFilled(t, r.Finish(), w.Len)
		wantBytes(t, "memory", buf, Pattern(regionLen))
	}
}

func (s *suite) readsBeyondORDWait(t T) {
	narrow := side()
	narrow.Params = verbs.Params{IRD: 1, ORD: 1}
	wide := side()
	if s.VagueHandshake { // nothing would lower its ORD
		wide = narrow
	}
	client, server := s.connect(t, narrow, wide)
	_, w := client.Register(0, Source(Pattern(regionLen)))
	var chain []verbs.WR
	var bufs [][]byte
	for i := range numRegions {
		bufs = append(bufs, make([]byte, regionLen/numRegions))
		r, _ := server.Map(i, Sink(bufs[i]))
		chain = append(chain, verbs.WR{Op: verbs.OpRegister, Region: r},
			verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base + uint64(i*len(bufs[i]))})
	}
	server.Do(chain...)
	for _, r := range server.Regions() {
		server.Invalidate(r)
	}
	wantBytes(t, "memory", bytes.Join(bufs, nil), Pattern(regionLen))
}

func (s *suite) completionsKeepTheirOrder(t T) {
	client, server := s.pair(t)
	_, w := client.Register(0, Source(Pattern(regionLen)))
	sink, _ := server.Map(0, Sink(make([]byte, w.Len)))
	other, _ := server.Map(1, Source(Pattern(1)))
	chain := []verbs.WR{
		{Op: verbs.OpRegister, Region: sink},
		{Op: verbs.OpRead, Region: sink, RemoteKey: w.Key, RemoteAddr: w.Base},
		Send(nil),
		{Op: verbs.OpRegister, Region: other},
		{Op: verbs.OpInvalidate, Region: other},
		{Op: verbs.OpInvalidate, Region: sink, Fence: true},
	}
	for i := range chain {
		chain[i].Signal, chain[i].ID = true, uint64(i)
	}
	server.Do(chain...)
	server.WantCompleted(0, 1, 2, 3, 4, 5)
}
