package nbd

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// plugCheck is how often a plugged device is asked whether it was disconnected.
	plugCheck = 500 * time.Millisecond
	// plugGrace is how long the answer may take before the plug is taken for the cause.
	plugGrace = time.Second
	// plugLife keeps the tasks that wait behind the send from counting as hung, which they do after 120 s.
	plugLife = time.Minute
)

// plug is a socket that is full from the start, and takes no request.
//
// The driver logs every request that it has sent, at each turn of its timer. With
// a plug it takes them all back, since they went to another socket, and then waits
// in its first send: in silence, and without the dead-connection timeout.
//
// A disconnect waits behind that send, with the device's lock held. So the plug is
// pulled when the driver is slow to answer us.
type plug struct {
	pair   *socketPair
	filler int // bytes

	pulled       sync.Once
	reading      sync.WaitGroup
	disconnected chan struct{} // closed if the driver sends NBD_CMD_DISC
}

// plugUntil keeps the driver waiting until drained is closed, or until it needs another
// plug. It fails if the device ends first.
func (d *Device) plugUntil(drained <-chan struct{}) (err error) {
	p := &plug{disconnected: make(chan struct{})}
	err = d.retryTransient(func() (err error) {
		p.pair, err = d.offer(p.fill)
		return err
	})
	if err != nil {
		return err
	}
	defer func() {
		p.remove() // it reads what the driver has sent to the end
		select {
		case <-p.disconnected:
			err = cmp.Or(err, errFinished)
		default:
		}
	}()
	defer context.AfterFunc(d.ctx, p.pull)() // Detach may be what holds up confirm
	for began := time.Now(); time.Since(began) < d.server.plugLife; {
		select {
		case <-drained:
			return nil
		case <-p.disconnected:
			return errFinished
		case <-d.ctx.Done():
			return context.Cause(d.ctx)
		case <-time.After(plugCheck):
		}
		slow := time.AfterFunc(plugGrace, p.pull)
		err := d.confirm()
		if pulled := !slow.Stop(); errors.Is(err, ErrNoDevice) {
			return err
		} else if pulled && err == nil { // unless a disconnect held the driver up, it needs another
			break
		}
	}
	return nil
}

func (p *plug) fill(pair *socketPair) error {
	fd := int(pair.theirs.Fd())
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	p.filler = 0
	for filler := make([]byte, 4096); ; {
		n, err := unix.SendmsgN(fd, filler, nil, nil, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return os.NewSyscallError("sendmsg", err)
		}
		p.filler += n
	}
}

// pull lets the driver send. Its requests are dropped, and come again on the next socket.
func (p *plug) pull() {
	p.pulled.Do(func() {
		p.reading.Go(func() {
			if endsInDisconnect(p.pair.ours, p.filler) {
				close(p.disconnected)
			}
			_, _ = io.Copy(io.Discard, p.pair.ours)
		})
	})
}

// remove returns when the driver may have another socket.
func (p *plug) remove() {
	p.pulled.Do(func() {})
	_ = unix.Shutdown(int(p.pair.ours.Fd()), unix.SHUT_RDWR) // it cannot fail on a socket of a pair
	p.reading.Wait()
	p.pair.close()
	time.Sleep(settleTime)
}

// endsInDisconnect drops skip bytes, and then requests until NBD_CMD_DISC or an error.
func endsInDisconnect(stream io.Reader, skip int) bool {
	in := bufio.NewReaderSize(stream, wideRead)
	for {
		var (
			b [requestLen]byte
			h header
		)
		if _, err := in.Discard(skip); err != nil {
			return false
		}
		if _, err := io.ReadFull(in, b[:]); err != nil || h.decode(&b) != nil {
			return false
		}
		if skip = 0; h.cmd == cmdWrite {
			skip = int(h.size)
		} else if h.cmd == cmdDisconnect {
			return true
		}
	}
}
