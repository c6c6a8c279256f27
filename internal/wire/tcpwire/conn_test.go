package tcpwire

import (
	"bytes"
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// large is more than the socket's buffers hold.
const large = 15 << 20

func TestOrderlyCloseSendsWhatIsQueued(t *testing.T) {
	for _, peerFirst := range []bool{false, true} {
		c, peer, end := connect(t)
		p := command(inPlace, 0, 600<<10)
		want := p.bytes(Digests{})
		_, err := peer.Write(want[:1])
		check(t, err)
		c.SendMessage(&Message{Header: p.header, Payload: inPlace.payload(p.data)}, nil)
		c.Close(nil)
		c.Send(&p.header, nil)
		if peerFirst {
			check(t, peer.CloseWrite())
		}
		if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, want) {
			t.Errorf("the peer got %d of %d bytes, error %v", len(got), len(want), err)
		}
		peer.Close()
		check(t, <-end)
	}
}

func TestOrderlyCloseDoesNotWaitForEver(t *testing.T) {
	c, _, end := connect(t)
	c.SendMessage(&Message{Payload: inPlace.payload(make([]byte, large))}, nil)
	c.Close(nil)
	check(t, <-end)
}

func TestCloseWithACauseResets(t *testing.T) {
	c, peer, end := connect(t)
	c.SendMessage(&Message{Payload: inPlace.payload(make([]byte, large))}, nil)
	c.Kick()
	cause := errors.New("given up")
	c.Close(cause)
	if err := <-end; !errors.Is(err, cause) {
		t.Errorf("Run returned %v", err)
	}
	if n, err := io.Copy(io.Discard, peer); !errors.Is(err, syscall.ECONNRESET) || n >= large {
		t.Errorf("the peer got %d bytes and error %v, want a reset", n, err)
	}
}

func TestAPeerThatDoesNotReadIsDropped(t *testing.T) {
	for _, n := range []int{0, MaxBuffered} {
		c, _, end := connect(t)
		c.SendMessage(&Message{Payload: inPlace.payload(make([]byte, large))}, nil)
		for range 65 - n/(8<<10) {
			c.Kick()
			c.Send(&pdu.Header{}, make([]byte, n))
		}
		if err := <-end; !errors.Is(err, errBacklog) {
			t.Errorf("PDUs of %d bytes: Run returned %v", n, err)
		}
	}
}

func TestTheFinalLoginResponseHasNoDigest(t *testing.T) {
	c, peer, _ := connect(t)
	p := command(buffered, 0, 5)
	c.FinishLogin(&p.header, p.data, both)
	c.Send(&p.header, p.data)
	c.Close(nil)
	want := append(p.bytes(Digests{}), p.bytes(both)...)
	if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, want) {
		t.Errorf("sent % x (error %v), want % x", got, err, want)
	}
}
