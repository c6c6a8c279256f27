package nbd

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

func FuzzHandshake(f *testing.F) {
	f.Add(unhex("00000003", optionHex, "00000007 00000008 00000000 0001 0003"))
	f.Add(unhex("00000001", optionHex, "00000003 00000000", optionHex, "00000001 00000000"))
	f.Add(unhex("00000003", optionHex, "00000006 00000007 00000001 78 0000", optionHex, "00000002 00000000"))
	f.Add(slices.Concat(unhex("00000003"), option(8), option(9, queries("", "base:")), option(10, queries("", "x:y", "base:allocation")), option(1)))
	f.Fuzz(func(t *testing.T, input []byte) {
		var out bytes.Buffer
		var err error
		for in, state := bytes.NewReader(input), new(terms); err == nil && state.stage != transmitting; {
			var answer []byte
			answer, err = negotiate(in, &nullDisk{}, state)
			out.Write(answer)
		}

		// Whatever came in, what goes out is well framed.
		rest, ok := bytes.CutPrefix(out.Bytes(), unhex(greetingHex))
		for bytes.HasPrefix(rest, unhex(answerHex)) {
			rest = rest[20+binary.BigEndian.Uint32(rest[16:]):]
		}
		if !ok || len(rest) > 0 && (err != nil || len(rest) != 10 && len(rest) != 134) {
			t.Errorf("negotiate() = %v after sending %x", err, out.Bytes())
		}
	})
}

// owed returns, for each whole request of a stream, its cookie and how much data
// a good reply has. It gives each request a cookie of its own.
func owed(stream []byte) map[uint64]int {
	replies := map[uint64]int{}
	for len(stream) >= 28 && bytes.HasPrefix(stream, unhex("25609513")) {
		cookie := uint64(len(replies))
		binary.BigEndian.PutUint64(stream[8:], cookie)
		cmd, size := binary.BigEndian.Uint16(stream[6:]), int(binary.BigEndian.Uint32(stream[24:]))
		stream = stream[28:]
		switch {
		case cmd == 2, cmd == 1 && size > len(stream):
			return replies
		case cmd == 1:
			stream, size = stream[size:], 0
		case cmd != 0:
			size = 0
		}
		replies[cookie] = size
	}
	return replies
}

// Each whole request gets exactly one reply, however the stream is cut up.
func FuzzRequestStream(f *testing.F) {
	for _, piece := range []uint16{0, 26, 539, 9999} {
		f.Add(bytes.Join([][]byte{
			write(0, 512, noise(1, 512)), read(0, 0, 1024), write(0, 3, []byte("odd")), flush(0),
			request(1, 4, 0, 0, 512), request(2, 6, 0, 0, 512), request(0, 2, 0, 0, 0), flush(0),
		}, nil), piece, false)
		f.Add(bytes.Join([][]byte{
			write(0, 512, noise(1, 512)), request(4, 0, 0, 0, 1024), read(0, 1, 512), blockStatus(0, 0, 0, 64<<10),
			blockStatus(8, 0, 512, 8192), blockStatus(0, 0, 0, 1<<20), request(16, 6, 0, 0, 512),
		}, nil), piece, true)
	}
	f.Fuzz(func(t *testing.T, input []byte, piece uint16, structured bool) {
		input = bytes.Clone(input)
		want := owed(input)
		g, connect := thin, (*rig).client
		if g.Size = 64 << 10; structured {
			connect = (*rig).structured
		}
		c := connect(newRig(t, g, func(s *Server) { s.OnDrop = nil }))
		sent := background(func() error {
			for rest := input; len(rest) > 0; {
				n, err := c.Write(rest[:min(len(rest), int(piece)+1)])
				if err != nil {
					break // the server has seen enough
				}
				rest = rest[n:]
			}
			return c.CloseWrite()
		})
		for range len(want) {
			b := c.take(16)
			errno, cookie := binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint64(b[8:])
			size, ok := want[cookie]
			switch delete(want, cookie); {
			case ok && structured && bytes.HasPrefix(b, unhex("668e33ef 0001")):
				if got := len(c.take(int(binary.BigEndian.Uint32(c.take(4))))); b[6] == 0 && b[7] == 1 && got != 8+size {
					t.Fatalf("a chunk of %d bytes answers a read of %d", got, size)
				}
			case !ok || !bytes.Equal(b, reply(errno, cookie)) || structured && size > 0:
				t.Fatalf("unexpected reply %x", b)
			case errno == 0:
				c.take(size)
			}
		}
		c.expectClosed()
		must(t, <-sent)
	})
}
