package tcp

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func TestDigestsStartInTheSameReadAsTheFinalResponse(t *testing.T) {
	s := setup{}.connect(t)
	stream := s.encode(lay(0x23, 0x81, nil, nil), lay(0x23, 0x04, nil, nil), lay(0x23, 0x87, nil, []byte("X=y\x00\x00")))
	s.keys = bothDigests
	s.write(append(stream, s.encode(lay(0x32, final, nil, []byte("sense")))...))
	for range 3 {
		<-s.controls
	}
	check(t, s.mover.Start(bothDigests, false))
	s.sync()
	if h := <-s.controls; h.Opcode() != pdu.OpNOPIn {
		t.Errorf("the last PDU was a %v", h.Opcode())
	}
}

func TestADigestIsRequiredOnlyIfAskedFor(t *testing.T) {
	for asked, d := range map[string]Dialer{"HeaderDigest": {HeaderDigest: true}, "DataDigest": {DataDigest: true}} {
		s := setup{dialer: d.At("elsewhere:1").(Dialer)}.connect(t)
		for _, discovery := range []bool{false, true} {
			for key := range bothDigests {
				want := "None,CRC32C"
				if key == asked {
					want = "CRC32C,None"
				}
				if got, _ := s.mover.Offer(discovery).Get(key); got != want {
					t.Errorf("%+v offers %s=%s", d, key, got)
				}
			}
		}
		// The receiver waits for Start here, and Close has to free it.
		s.send(finalLogin())
		<-s.controls
		if err := s.mover.Start(iscsi.Keys{}, false); !errors.Is(err, ErrDigestDeclined) {
			t.Errorf("%+v starts without a digest: error %v", d, err)
		}
	}
}

func TestAPeerThatIsNotISCSIIsNamed(t *testing.T) {
	for name, play := range map[string]func(*script){
		"a short greeting": func(s *script) { s.write([]byte("SSH-2.0\r\n")) },
		"an MPA reply":     func(s *script) { s.write([]byte("MPA ID Rep Frame\x20\x01\x00\x00")) },
		"a hang-up":        func(s *script) { s.target.Close() },
	} {
		s := setup{}.connect(t)
		play(s)
		if <-s.closed; !errors.Is(s.cause, ErrNotISCSI) {
			t.Errorf("%s: %v", name, s.cause)
		}
	}
}

func TestALaterHangUpIsJustThat(t *testing.T) {
	s := setup{}.login(t)
	s.target.Close()
	if <-s.closed; errors.Is(s.cause, ErrNotISCSI) || !errors.Is(s.cause, io.EOF) {
		t.Error(s.cause)
	}
}

func TestAClosedPortIsUnreachable(t *testing.T) {
	// The near end of a connection holds a port on which nobody can listen.
	d := Dialer{Addr: setup{}.connect(t).socket.LocalAddr().(*net.TCPAddr).String()}
	if _, err := d.Dial(t.Context(), iscsi.Limits{}, nil); !errors.Is(err, ErrUnreachable) || !errors.Is(err, syscall.ECONNREFUSED) {
		t.Error(err)
	}
}

func TestCloseWithACauseResets(t *testing.T) {
	s := beforeAKick(t, func(s *script) {
		s.queue(tag, &iscsi.Transfer{Write: true, Data: random(512)})
		s.mover.Close(errTestOver)
	})
	if n, err := io.Copy(io.Discard, s.target); n > 0 || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the target got %d bytes and error %v", n, err)
	}
	s.expectEnd(errTestOver.Error())
}
