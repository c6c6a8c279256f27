package tcp

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/iserctl/iserctl/iscsi"
)

// Linux takes these in iscsi_tcp_data_in and iscsi_data_in_rsp.
func TestOddDataInThatLinuxTakesIsTaken(t *testing.T) {
	data := random(16)
	for name, packets := range map[string][]packet{
		"status without the final bit":  {dataIn(status, 0, 0, data)},
		"an empty PDU that is numbered": {dataIn(0, 0, 0, data[:8]), dataIn(0, 1, 8, nil), dataIn(final|status, 2, 8, data[8:])},
		"an empty PDU that is not":      {dataIn(0, 0, 0, data[:8]), dataIn(0, 0, 0, nil), dataIn(final|status, 1, 8, data[8:])},
		"status in an empty PDU":        {dataIn(0, 0, 0, data), dataIn(final|status, 0, 0, nil)},
	} {
		t.Run(name, func(t *testing.T) {
			s, got := setup{}.login(t), make([]byte, len(data))
			s.submit(&iscsi.Transfer{Data: got})
			s.send(packets...)
			if o := s.outcome(); o.Filled != len(data) || !bytes.Equal(got, data) {
				t.Errorf("%d bytes arrived: % x", o.Filled, got)
			}
		})
	}
}

// Linux serves these in iscsi_tcp_r2t_rsp.
func TestOddR2TThatLinuxServesIsServed(t *testing.T) {
	const immediate = 514
	data := random(4096)
	for name, tc := range map[string]struct{ ttt, off, n uint32 }{
		"above the burst":       {1, immediate, 3000},
		"with the reserved tag": {0xffffffff, immediate, 8},
		"for data already sent": {1, 0, 1024},
		"for a part of that":    {1, 8, 8},
	} {
		t.Run(name, func(t *testing.T) {
			s := setup{}.login(t, smallBursts)
			s.submit(&iscsi.Transfer{Write: true, Data: data})
			s.receive()
			s.send(r2t(tc.ttt, 0, tc.off, tc.n))
			for off := tc.off; off < tc.off+tc.n; {
				p := s.receive()
				if p.word(20) != tc.ttt || p.word(40) != off || !bytes.HasPrefix(data[off:tc.off+tc.n], p.data) {
					t.Fatalf("at %d came % x", off, p.head)
				}
				off += uint32(len(p.data))
			}
			s.send(response(nil))
			if got, want := s.outcome().Filled, max(immediate, int(tc.off+tc.n)); got != want {
				t.Errorf("%d bytes count as sent, want %d", got, want)
			}
		})
	}
}

// progress returns the datamover's two readings for the script's command.
func (s *script) progress() (data uint64, steps uint32) {
	commands := make([]uint32, depth)
	data = s.mover.(*conn).Progress(commands)
	return data, commands[uint16(tag&0xffff)]
}

func (s *script) awaitProgress(since uint64) {
	s.t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		if now, _ := s.progress(); now != since {
			return
		}
		if time.Since(start) > 30*time.Second {
			s.t.Fatal("no progress shows")
		}
	}
}

func TestPartOfADataInIsProgressAndAPingIsNot(t *testing.T) {
	s := setup{}.login(t)
	s.submit(&iscsi.Transfer{Data: make([]byte, 4096)})
	s.receive()
	s.progress()
	s.sync()
	s.expectSilence()
	if data, steps := s.progress(); data != 0 || steps != 0 {
		t.Fatalf("pings count as %d and %d", data, steps)
	}
	s.write(s.encode(dataIn(final|status, 0, 0, random(4096)))[:100])
	s.awaitProgress(0)
	if _, steps := s.progress(); steps != 1 {
		t.Errorf("the command has made %d steps", steps)
	}
}

func TestWriteThatLeavesSlowlyIsProgress(t *testing.T) {
	const size = "262144"
	s := setup{tiny: true}.login(t, iscsi.Keys{"FirstBurstLength": size, "MaxRecvDataSegmentLength": size})
	s.submit(&iscsi.Transfer{Write: true, Data: make([]byte, 256<<10)})
	before, _ := s.progress()
	for range 128 {
		_, err := io.CopyN(io.Discard, s.target, 1<<10)
		check(t, err)
		if now, _ := s.progress(); now != before {
			return
		}
	}
	t.Error("half of the write has left, and no progress shows")
}
