package vhostclient

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The feature bits of virtio-blk, as in Linux's virtio_blk.h, and one of the rings.
const (
	BlkReadOnly    = 1 << 5
	BlkFlush       = 1 << 9
	BlkConfigWCE   = 1 << 11
	BlkDiscard     = 1 << 13
	BlkWriteZeroes = 1 << 14
	EventIndex     = 1 << 29

	// BlkUsual is what Linux accepts of those that change a back end's behaviour.
	BlkUsual = BlkFlush | BlkConfigWCE | EventIndex
)

// The types of a virtio-blk request.
const (
	BlkTypeRead        = 0
	BlkTypeWrite       = 1
	BlkTypeFlush       = 4
	BlkTypeGetID       = 8
	BlkTypeDiscard     = 11
	BlkTypeWriteZeroes = 13
)

// The statuses of one that has failed.
var (
	ErrIO          = errors.New("virtio-blk status IOERR")
	ErrUnsupported = errors.New("virtio-blk status UNSUPP")
)

// Blk is a Machine with a virtio-blk driver.
type Blk struct {
	*Machine
	pending pending
	floor   int // of the memory that requests use
	channel *os.File
}

// DialBlk starts a guest on the socket at path. Like QEMU, it reads the configuration first,
// and never again by itself.
func DialBlk(path string, c Config, features uint64) (*Blk, error) {
	c.Queues = cmp.Or(c.Queues, 1)
	m, err := NewMachine(c)
	if err != nil {
		return nil, err
	}
	m.protocol |= 1<<5 | 1<<9 | 1<<15 // BACKEND_REQ, CONFIG and CONFIGURE_MEM_SLOTS
	b := &Blk{Machine: m, pending: pending{}}
	if err = m.Connect(path); err == nil {
		b.Config(0, 57)
		err = m.Start(features, 0)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return b, nil
}

// Close ends the Machine.
func (b *Blk) Close() {
	b.channel.Close() // it may be nil
	b.Machine.Close()
}

func configPayload(offset uint32, data []byte) []byte {
	return append(le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, offset), uint32(len(data))), 0), data...)
}

// Config reads the configuration. Conn.Err has any error.
func (b *Blk) Config(offset uint32, n int) []byte {
	b.Conn.Send(GetConfig, configPayload(offset, make([]byte, n)))
	reply, _ := b.Conn.receive(GetConfig, 12+n)
	return reply[12:]
}

// SetConfig writes it.
func (b *Blk) SetConfig(offset uint32, data ...byte) error {
	b.Conn.Confirm(SetConfig, configPayload(offset, data))
	return b.Conn.Err
}

// OpenChannel gives the back end a socket for its own requests.
func (b *Blk) OpenChannel() error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fds[1])
	b.channel.Close() // it may be nil
	b.channel = os.NewFile(uintptr(fds[0]), "channel")
	b.Conn.Confirm(SetBackendReqFD, nil, fds[1])
	return b.Conn.Err
}

// AwaitConfigChange returns when that request has come on the channel.
func (b *Blk) AwaitConfigChange() error {
	var got [12]byte
	if err := b.channel.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := io.ReadFull(b.channel, got[:]); err != nil || got == [12]byte{0: 2, 4: 1} {
		return err
	}
	return fmt.Errorf("the back end has sent % x", got)
}

// BlkCommand is what a driver asks for.
type BlkCommand struct {
	Type   uint32
	Sector uint64
	Out    []byte
	In     int // bytes
	Queue  int
	// Piece is the most bytes of data in one descriptor: 4096 by default.
	Piece int
}

// BlkRange makes a discard or a zeroing.
func BlkRange(kind uint32, sector uint64, sectors, flags uint32) BlkCommand {
	return BlkCommand{Type: kind, Out: Words(sector, uint64(sectors)|uint64(flags)<<32)}
}

// BlkRequest is a BlkCommand in the guest's memory. That is used again by the first
// Prepare after all requests are done.
type BlkRequest struct {
	Header, Data, Status Span
	flight

	blk *Blk
}

// Prepare lays a command out as Linux does, and does not offer it yet.
func (b *Blk) Prepare(c BlkCommand) *BlkRequest {
	if len(b.pending) == 0 {
		b.floor = cmp.Or(b.floor, b.allocated)
		b.allocated = b.floor
	}
	r := &BlkRequest{blk: b, flight: flight{slot: slot{queue: c.Queue}}, Header: b.Alloc(16), Status: b.Alloc(1), Data: b.Alloc(len(c.Out) + c.In)}
	copy(r.Header.Bytes, Words(uint64(c.Type), c.Sector))
	copy(r.Data.Bytes, c.Out)
	for b.pending[r.slot] != nil {
		r.head++
	}
	piece := cmp.Or(c.Piece, 4096)
	out, in := Span{r.Data.Addr, r.Data.Bytes[:len(c.Out)]}, Span{r.Data.Addr + uint64(len(c.Out)), r.Data.Bytes[len(c.Out):]}
	r.Lay(append([]Span{r.Header}, out.cut(piece)...), append(in.cut(piece), r.Status))
	b.pending[r.slot] = &r.flight
	return r
}

// Lay gives r other descriptors.
func (r *BlkRequest) Lay(readable, writable []Span) *BlkRequest {
	r.Table = r.blk.Rings[r.queue].Chain(r.head, readable, writable)
	return r
}

// Start offers r and kicks. A request that is done may be started again.
func (r *BlkRequest) Start() *BlkRequest {
	r.done, r.blk.pending[r.slot] = false, &r.flight
	r.Status.Bytes[0] = 0xff // so that no answer is no success
	ring := r.blk.Rings[r.queue]
	if ring.Offer(r.head); r.blk.features&EventIndex == 0 || ring.kickIsDue() {
		ring.Kick()
	}
	return r
}

// Wait returns when the back end has used r, with its status.
func (r *BlkRequest) Wait() error {
	if err := r.blk.pending.await(r.blk.Rings[r.queue], &r.flight); err != nil {
		return err
	}
	if status := r.Status.Bytes[0]; status > 2 {
		return fmt.Errorf("virtio-blk status %d", status)
	}
	return [...]error{nil, ErrIO, ErrUnsupported}[r.Status.Bytes[0]]
}

// Do runs a command and waits for it.
func (b *Blk) Do(c BlkCommand) (*BlkRequest, error) {
	r := b.Prepare(c).Start()
	return r, r.Wait()
}

// Write writes data at a sector of 512 bytes.
func (b *Blk) Write(sector uint64, data []byte) error {
	_, err := b.Do(BlkCommand{Type: BlkTypeWrite, Sector: sector, Out: data})
	return err
}

// Read fills data.
func (b *Blk) Read(sector uint64, data []byte) error {
	r, err := b.Do(BlkCommand{Type: BlkTypeRead, Sector: sector, In: len(data)})
	if err == nil {
		copy(data, r.Data.Bytes)
	}
	return err
}

// Flush makes the completed writes durable.
func (b *Blk) Flush() error {
	_, err := b.Do(BlkCommand{Type: BlkTypeFlush})
	return err
}
