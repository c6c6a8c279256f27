package vhostclient

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The feature bits of virtio-scsi.
const (
	FeatureChange = 1 << 2
	FeatureT10PI  = 1 << 3
)

// FirstRequestQueue follows the control queue and the event queue.
const FirstRequestQueue = 2

// Disk is a Machine with a virtio-scsi driver.
type Disk struct {
	*Machine
	pending pending
	floor   int // of the memory that requests use
}

// Dial starts a guest with T10_PI and one request queue, on the socket at path.
func Dial(path string) (*Disk, error) { return DialWith(path, Config{}, FeatureChange|FeatureT10PI) }

// DialWith is Dial with a choice of the machine and of the driver's features.
func DialWith(path string, c Config, features uint64) (*Disk, error) {
	c.Queues = cmp.Or(c.Queues, FirstRequestQueue+1)
	m, err := NewMachine(c)
	if err != nil {
		return nil, err
	}
	if err = m.Connect(path); err == nil {
		err = m.Start(features, 0)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return &Disk{Machine: m, pending: pending{}}, nil
}

// Write writes whole blocks with the caller's tuples, or without if those are nil.
// A refusal is a scsi.Sense if it has one.
func (d *Disk) Write(lba uint64, blockSize int, data, tuples []byte) error {
	_, err := d.Do(Command{CDB: rw(true, lba, len(data)/blockSize, tuples), Out: data, OutTuples: tuples})
	return err
}

// Read fills data and, unless it is nil, tuples.
func (d *Disk) Read(lba uint64, blockSize int, data, tuples []byte) error {
	r, err := d.Do(Command{CDB: rw(false, lba, len(data)/blockSize, tuples), In: len(data), InTuples: len(tuples)})
	if err == nil {
		copy(data, r.Data.Bytes)
		copy(tuples, r.Tuples.Bytes)
	}
	return err
}

func rw(write bool, lba uint64, blocks int, tuples []byte) scsi.CDB {
	rw := scsi.RW{Write: write, LBA: lba, Blocks: uint32(blocks)}
	if len(tuples) >= pi.TupleLen {
		rw.Protect = scsi.ProtectAll
	}
	return rw.CDB16()
}

// Command is what a driver asks for.
type Command struct {
	CDB            scsi.CDB
	Out, OutTuples []byte
	In, InTuples   int // bytes
	Queue          int // among the request queues
	Target, LUN    uint8
	// Piece is the most bytes of data or tuples in one descriptor: 4096 by default.
	Piece int
}

// Request is a Command in the guest's memory. That is used again by the first
// Prepare after all requests are done.
type Request struct {
	Header, Response, Data, Tuples Span
	flight

	disk *Disk
}

// Prepare lays a command out as Linux does, and does not offer it yet.
func (d *Disk) Prepare(c Command) *Request {
	if len(d.pending) == 0 {
		d.floor = cmp.Or(d.floor, d.allocated)
		d.allocated = d.floor
	}
	header := []byte{1, c.Target, 0x40, c.LUN, 18: 0}
	if d.features&FeatureT10PI != 0 {
		header = le.AppendUint32(le.AppendUint32(header, uint32(len(c.OutTuples))), uint32(c.InTuples))
	}
	r := &Request{
		disk: d, flight: flight{slot: slot{queue: FirstRequestQueue + c.Queue}},
		Header: d.Alloc(len(header) + scsi.MaxCDBLen), Response: d.Alloc(108),
		Tuples: d.Alloc(len(c.OutTuples) + c.InTuples), Data: d.Alloc(len(c.Out) + c.In),
	}
	copy(r.Header.Bytes, append(header, c.CDB.Bytes()...))
	copy(r.Tuples.Bytes, c.OutTuples)
	copy(r.Data.Bytes, c.Out)
	r.Response.Bytes[11] = 0xff // so that no answer is no success
	for d.pending[r.slot] != nil {
		r.head++
	}
	readable, writable := []Span{r.Header}, []Span{r.Response}
	pieces := append(r.Tuples.cut(cmp.Or(c.Piece, 4096)), r.Data.cut(cmp.Or(c.Piece, 4096))...)
	if len(c.Out)+len(c.OutTuples) > 0 {
		readable = append(readable, pieces...)
	} else {
		writable = append(writable, pieces...)
	}
	r.Table = d.Rings[r.queue].Chain(r.head, readable, writable)
	d.pending[r.slot] = &r.flight
	return r
}

func (s Span) cut(piece int) (pieces []Span) {
	for b := range slices.Chunk(s.Bytes, piece) {
		pieces, s.Addr = append(pieces, Span{s.Addr, b}), s.Addr+uint64(len(b))
	}
	return pieces
}

// Start offers r and kicks. A request that is done may be started again.
func (r *Request) Start() *Request {
	r.done, r.disk.pending[r.slot] = false, &r.flight
	r.disk.Rings[r.queue].Offer(r.head)
	r.disk.Rings[r.queue].Kick()
	return r
}

// Wait returns when the back end has used r, with its Err.
func (r *Request) Wait() error {
	if err := r.disk.pending.await(r.disk.Rings[r.queue], &r.flight); err != nil {
		return err
	}
	return r.Err()
}

// Do runs a command and waits for it.
func (d *Disk) Do(c Command) (*Request, error) {
	r := d.Prepare(c).Start()
	return r, r.Wait()
}

// ResponseError is a response code of virtio-scsi other than OK.
type ResponseError uint8

func (e ResponseError) Error() string { return fmt.Sprint("virtio-scsi response ", uint8(e)) }

// StatusError is a SCSI status without sense data.
type StatusError scsi.Status

func (e StatusError) Error() string { return scsi.Status(e).String() }

// Err returns nil, a ResponseError, a StatusError or a scsi.Sense.
func (r *Request) Err() error {
	b := r.Response.Bytes
	switch status := scsi.Status(b[10]); {
	case b[11] != 0:
		return ResponseError(b[11])
	case status == scsi.StatusGood:
		return nil
	case status != scsi.StatusCheckCondition:
		return StatusError(status)
	}
	sense, err := scsi.ParseSense(b[12:][:le.Uint32(b)])
	return cmp.Or[error](err, sense)
}

// Received returns a copy of the data, without the residue.
func (r *Request) Received() []byte {
	return bytes.Clone(r.Data.Bytes[:len(r.Data.Bytes)-int(le.Uint32(r.Response.Bytes[4:]))])
}
