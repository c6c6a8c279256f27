package proxy

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// A TCP proxy forwards plain iSCSI, and can damage what the target sends. It mends no digest.
type TCP struct {
	listener                 net.Listener
	headerDigest, dataDigest bool
	flip                     atomic.Pointer[int]
	stalls, stalled          atomic.Bool
}

// StartTCP listens on a free loopback port until the test ends. It is told which digests the logins will settle on.
func StartTCP(t testing.TB, target string, headerDigest, dataDigest bool) *TCP {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	p := &TCP{listener: listener, headerDigest: headerDigest, dataDigest: dataDigest}
	go func() {
		for initiator, err := listener.Accept(); err == nil; initiator, err = listener.Accept() {
			go p.serve(initiator, target)
		}
	}()
	return p
}

// Addr is the portal to give the initiator.
func (p *TCP) Addr() string { return p.listener.Addr().String() }

// FlipInNextDataIn flips the low bit of that byte, counted from the start of the PDU.
func (p *TCP) FlipInNextDataIn(at int) { p.flip.Store(&at) }

// StallAtBlocks has each connection pass nothing more to the initiator once a Data-In is
// as long as a block. The answers of a probe are shorter.
func (p *TCP) StallAtBlocks() { p.stalls.Store(true) }

// Stalled reports whether that has happened.
func (p *TCP) Stalled() bool { return p.stalled.Load() }

// serve lasts until either end hangs up.
func (p *TCP) serve(initiator net.Conn, addr string) {
	defer initiator.Close()
	target, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer target.Close()
		_, _ = io.Copy(target, initiator)
	}()
	for err == nil {
		err = p.relayPDU(target, initiator)
	}
}

// relayPDU passes on one PDU from the target (RFC 7143, 11.2).
func (p *TCP) relayPDU(from io.Reader, to io.Writer) error {
	const headerLen, digestLen, loginResponse, dataIn = 48, 4, 0x23, 0x25
	b := make([]byte, headerLen)
	if _, err := io.ReadFull(from, b); err != nil {
		return err
	}
	rest := int(binary.BigEndian.Uint32(b[4:])+3) &^ 3
	if b[0] != loginResponse && p.dataDigest && rest > 0 {
		rest += digestLen
	}
	if b[0] != loginResponse && p.headerDigest {
		rest += digestLen
	}
	b = append(b, make([]byte, rest)...)
	if _, err := io.ReadFull(from, b[headerLen:]); err != nil {
		return err
	}
	if b[0] == dataIn && rest >= 512 && p.stalls.Load() {
		p.stalled.Store(true)
		_, _ = io.Copy(io.Discard, from)
		return io.EOF
	}
	if b[0] == dataIn {
		if at := p.flip.Swap(nil); at != nil {
			b[*at] ^= 1
		}
	}
	_, err := to.Write(b)
	return err
}
