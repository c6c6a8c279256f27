// Package lun presents a SCSI logical unit as an nbd.Disk. It probes the LUN,
// splits requests to fit the target, repeats what the target put off, and keeps
// protection information on every block that crosses the wire.
package lun

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/nbd"
)

// arenaSize holds the largest request, with room for others to go on beside it.
const arenaSize = nbd.MaxPayload + 16<<20

// Disk is an open LUN. Its methods may be called from any goroutine.
type Disk struct {
	cfg    Config
	arena  *mem.Arena
	format format
	info   Info
	cache  cache
	events *reporter
	queue  queue
	state  atomic.Uint32

	pausing chan struct{} // tells the supervisor that a command was paused
	stop    chan struct{} // ends the supervisor
	stopped chan struct{}
	session *iscsi.Session

	closeOnce sync.Once
	closeErr  error
}

var _ nbd.Disk = (*Disk)(nil)

// Open logs in and probes the LUN. ctx bounds only that.
func Open(ctx context.Context, cfg Config) (*Disk, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	arena, err := mem.NewArena(arenaSize)
	if err != nil {
		return nil, err
	}
	d := &Disk{
		cfg:     cfg,
		arena:   arena,
		events:  newReporter(cfg.Events),
		pausing: make(chan struct{}, 1),
		stop:    make(chan struct{}),
		stopped: make(chan struct{}),
	}
	d.queue.disk = d
	if err := d.connect(ctx); err != nil {
		d.events.close()
		_ = arena.Close() // nothing was lent
		return nil, err
	}
	d.queue.start(d.session)
	go d.supervise()
	return d, nil
}

func (d *Disk) connect(ctx context.Context) error {
	cfg := d.cfg.Session
	cfg.Limits.Memory = d.arena.Bytes()
	if cfg.Limits.MaxTransfer == 0 {
		cfg.Limits.MaxTransfer = maxWire
	}
	cfg.BatchEnd = d.queue.deliver
	cfg.Attention = func(_ scsi.LUN, sense scsi.Sense) { d.notice(sense) }
	s, err := iscsi.Login(ctx, d.cfg.Paths[0], cfg)
	if err != nil {
		return err
	}
	f, err := probe(ctx, unit{session: s, notice: d.notice}, d.cfg.LUN)
	if err == nil {
		d.format, err = newFormat(&f, d.cfg.PI, s.Limits().MaxTransfer)
	}
	if err != nil {
		_ = s.Logout(ctx) // a courtesy; err is what matters
		return err
	}
	d.session = s
	d.info = Info{
		Address: f.address,
		Vendor:  f.inquiry.Vendor, Product: f.inquiry.Product, Revision: f.inquiry.Revision,
		Identity: f.id.Identity, Serial: f.serial,
		Size:      int64(f.capacity.Blocks) * int64(f.capacity.BlockSize),
		BlockSize: f.capacity.BlockSize,
		PIType:    d.format.piType, FormattedPI: f.formattedPI(),
		ReadOnly:    d.cfg.ReadOnly || f.mode.WriteProtected,
		WriteCache:  d.format.mayCache(),
		MaxTransfer: d.format.maxBlocks * d.format.blockSize,
		Depth:       depthOf(s),
		Transport:   s.Transport(),
	}
	return nil
}

// Info describes the LUN and how it is used.
func (d *Disk) Info() Info { return d.info }

// State returns the Disk's health.
func (d *Disk) State() State { return State(d.state.Load()) }

// Stats returns the counters.
func (d *Disk) Stats() Stats {
	d.queue.mu.Lock()
	defer d.queue.mu.Unlock()
	stats := d.queue.stats
	stats.DroppedEvents = d.events.dropped.Load()
	return stats
}

// Geometry implements nbd.Disk.
func (d *Disk) Geometry() nbd.Geometry {
	return nbd.Geometry{Size: d.info.Size, BlockSize: d.info.BlockSize, ReadOnly: d.info.ReadOnly}
}

// TryBorrow implements nbd.Disk.
func (d *Disk) TryBorrow(n int) []byte { return d.arena.TryGet(n) }

// Borrow implements nbd.Disk.
func (d *Disk) Borrow(ctx context.Context, n int) ([]byte, error) {
	buf, err := d.arena.Get(ctx, n)
	if errors.Is(err, mem.ErrClosed) {
		err = nbd.ErrShutdown
	}
	return buf, err
}

// Return implements nbd.Disk.
func (d *Disk) Return(buf []byte) { d.arena.Put(buf) }

// Submit implements nbd.Disk. A request that breaks the Geometry fails. Owners
// are told apart with ==, so an Owner should be a pointer.
func (d *Disk) Submit(r *nbd.Request) { d.queue.submit(r, d.check(r), false) }

// Kick implements nbd.Disk.
func (d *Disk) Kick() { d.queue.kick() }

func (d *Disk) check(r *nbd.Request) error {
	g := d.Geometry()
	switch {
	case r.Op == nbd.OpFlush:
		return nil
	case r.Op != nbd.OpRead && g.ReadOnly:
		return nbd.ErrReadOnly
	case r.Op != nbd.OpRead && r.Op != nbd.OpWrite:
		return fmt.Errorf("the disk does not have operation %d", r.Op)
	case r.Off < 0 || r.Size <= 0 || r.Size > g.Size-r.Off || (r.Off|r.Size)&int64(g.BlockSize-1) != 0:
		return fmt.Errorf("%d bytes at offset %d are not whole blocks of %d inside a disk of %d", r.Size, r.Off, g.BlockSize, g.Size)
	case r.Size != int64(len(r.Buf)):
		return fmt.Errorf("a request for %d bytes has a buffer of %d", r.Size, len(r.Buf))
	}
	return nil
}
