package client_test

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// tap sits in plain iSCSI connections that have no digests. It shows the SCSI
// commands, and can hold back or spoil the answers. The offsets are those of RFC 7143, 11.
type tap struct {
	URL      string
	commands chan command
	// loseWrites makes the next flush report a deferred write error, as a failed cache does.
	loseWrites atomic.Bool

	listener net.Listener
	all      sync.WaitGroup

	mu      sync.Mutex
	flowing chan struct{} // closed unless answers are held back
	conns   []net.Conn
}

type command struct {
	write, flush, ordered bool
	lba                   uint64 // of a READ(16) or a WRITE(16)
}

func startTap(t *testing.T, url string) *tap {
	portal := strings.Split(url, "/")[2]
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &tap{
		URL:      strings.Replace(url, portal, listener.Addr().String(), 1),
		commands: make(chan command, 4096), listener: listener, flowing: make(chan struct{}),
	}
	close(p.flowing)
	p.all.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", portal); err == nil {
				p.join(near, far)
			} else {
				near.Close()
			}
		}
	})
	t.Cleanup(func() {
		p.unplug()
		p.all.Wait()
	})
	return p
}

func (p *tap) join(near, far net.Conn) {
	p.mu.Lock()
	p.conns = append(p.conns, near, far)
	p.mu.Unlock()
	var doomed atomic.Int64 // the task tag of the flush that is to fail
	doomed.Store(-1)
	tag := func(pdu []byte) int64 { return int64(binary.BigEndian.Uint32(pdu[16:])) }

	p.all.Go(func() {
		forward(far, near, func(pdu []byte) []byte {
			if pdu[0]&0x3f != 0x01 {
				return pdu
			}
			cdb := pdu[32:]
			c := command{write: pdu[1]&0x20 != 0, flush: cdb[0] == 0x35, ordered: pdu[1]&7 == 2, lba: binary.BigEndian.Uint64(cdb[2:])}
			if c.flush && p.loseWrites.Swap(false) {
				doomed.Store(tag(pdu))
			}
			p.commands <- c
			return pdu
		})
	})
	p.all.Go(func() {
		forward(near, far, func(pdu []byte) []byte {
			p.mu.Lock()
			flowing := p.flowing
			p.mu.Unlock()
			<-flowing
			if pdu[0] != 0x21 || !doomed.CompareAndSwap(tag(pdu), -1) {
				return pdu
			}
			pdu[3], pdu[7] = 0x02, 20 // CHECK CONDITION, and the length of what follows
			return append(pdu, []byte{1: 18, 2: 0x71, 4: 0x03, 9: 10, 14: 0x0c, 19: 0}...)
		})
	})
}

func forward(to, from net.Conn, edit func(pdu []byte) []byte) {
	defer to.Close()
	for {
		pdu := make([]byte, 48)
		if _, err := io.ReadFull(from, pdu); err != nil {
			return
		}
		rest := 4*int(pdu[4]) + (int(binary.BigEndian.Uint32(pdu[4:])&0xffffff)+3)&^3
		pdu = append(pdu, make([]byte, rest)...)
		if _, err := io.ReadFull(from, pdu[48:]); err != nil {
			return
		}
		if _, err := to.Write(edit(pdu)); err != nil {
			return
		}
	}
}

// hold keeps the target's answers back until release, and forgets the commands so far.
func (p *tap) hold() {
	p.seen()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flowing = make(chan struct{})
}

func (p *tap) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flowing:
	default:
		close(p.flowing)
	}
}

// cut ends the connections so far.
func (p *tap) cut() {
	p.mu.Lock()
	for _, c := range p.conns {
		c.Close()
	}
	p.mu.Unlock()
	p.release()
}

// unplug also refuses new ones.
func (p *tap) unplug() {
	p.listener.Close()
	p.cut()
}

// next waits for a command.
func (p *tap) next(t *testing.T) command {
	t.Helper()
	select {
	case c := <-p.commands:
		return c
	case <-time.After(20 * time.Second):
		t.Fatal("no command was sent")
		return command{}
	}
}

// seen returns the commands that next has not.
func (p *tap) seen() (commands []command) {
	for len(p.commands) > 0 {
		commands = append(commands, <-p.commands)
	}
	return commands
}
