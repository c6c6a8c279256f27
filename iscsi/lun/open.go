package lun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/mem"
)

// arenaSize holds the largest request, with room for others to go on beside it.
const arenaSize = block.MaxPayload + 16<<20

// Open logs in on the first path that works, and probes the LUN. ctx bounds only that.
func Open(ctx context.Context, cfg Config) (*Disk, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	d, err := newDisk(cfg)
	if err != nil {
		return nil, err
	}
	l, err := d.firstLink(ctx)
	if err != nil {
		d.changes.close()
		d.events.close()
		_ = d.arena.Close() // nothing was lent
		return nil, err
	}
	d.use(l)

	ctx, d.shutdown.stop = context.WithCancel(context.Background())
	d.shutdown.background.Go(func() { d.supervise(ctx, l) })
	d.shutdown.background.Go(func() { d.rescanWhenTold(ctx) })
	if len(d.paths) > 1 {
		for _, p := range d.paths {
			d.shutdown.background.Go(func() { d.watch(ctx, p) })
		}
	}
	return d, nil
}

func newDisk(cfg Config) (*Disk, error) {
	arena, err := mem.NewArena(arenaSize)
	if err != nil {
		return nil, err
	}
	cfg.Session.Limits.MaxTransfer = cmp.Or(cfg.Session.Limits.MaxTransfer, maxWire)
	cfg.LoginTimeout = cmp.Or(cfg.LoginTimeout, attemptTimeout)
	if was := cfg.Resume; cfg.Session.ISID == [6]byte{} && was != nil {
		cfg.Session.ISID = was.Sessions.ISID
	} else if cfg.Session.ISID == [6]byte{} {
		cfg.Session.ISID = iscsi.RandomISID()
	}
	if was := cfg.Resume; was != nil && !was.Fenced && strings.EqualFold(was.Sessions.InitiatorName, cfg.Session.InitiatorName) {
		cfg.Session.InitiatorName = was.Sessions.InitiatorName // targets differ on whether the case matters
	}
	d := &Disk{
		cfg:      cfg,
		arena:    arena,
		events:   newReporter(cfg.Events),
		health:   newHealth(),
		pathNews: newSignal(),
		holds:    holds{turn: make(chan struct{}, 1)},
		recovery: recovery{unfenced: map[string]bool{}},
		moved:    make(chan struct{}),
	}
	for range max(cfg.Queues, 1) {
		d.queues = append(d.queues, &queue{disk: d})
	}
	for i, dialer := range cfg.Paths {
		d.paths = append(d.paths, &path{index: i, dialer: dialer, poll: newSignal(), Path: Path{Portal: dialer.String()}})
	}
	if was := cfg.Resume; was != nil {
		// Its last moments are unknown: what it had not flushed, and on which path it was.
		if was.WriteCache && !was.ReadOnly && !was.Flushed {
			d.cache.written.Add(1)
		}
		if was.WritesLost {
			d.cache.failed()
		}
		if !was.ReadOnly && !was.Fenced {
			d.recovery.unfenced[was.PortalGroup] = true
			if len(d.paths) > 1 && was.Sessions.Queues == 0 { // with their names, they are ended by logins
				d.recovery.unfenced["any"] = true
			}
		}
	}
	d.changes = newChanges(func() {
		if cfg.Changed != nil {
			cfg.Changed(d.Info())
		}
	})
	return d, nil
}

func (d *Disk) firstLink(ctx context.Context) (*link, error) {
	var errs []error
	order := d.paths
	if was := d.cfg.Resume; was != nil { // only a login on its own path fences all that it sent
		if i := slices.IndexFunc(order, func(p *path) bool { return p.Portal == was.Portal }); i > 0 {
			order = slices.Concat(order[i:], order[:i])
		}
	}
	for i, p := range order {
		l, err := d.tryFirst(ctx, p, len(d.paths)-i)
		if err == nil {
			return l, d.fenceResumed(ctx, l)
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(errs...)
}

// fenceResumed ends the sessions of Config.Resume, or else l.
func (d *Disk) fenceResumed(ctx context.Context, l *link) error {
	was := d.cfg.Resume
	if was == nil || was.ReadOnly || was.Fenced || was.Sessions.Queues == 0 {
		return nil
	}
	ended, err := d.endSessions(ctx, l, Earlier{Sessions: was.Sessions, Paths: d.cfg.Paths})
	// An ORDERED command vouches only for the sessions that had ended before it.
	if err == nil && (!l.ordered || ended.more || ended.missed != nil) {
		err = d.endCommands(ctx, l, ended.missed)
	}
	if err != nil {
		l.logOut(ctx)
	}
	return err
}

// tryFirst gives p its share of the time that is left for so many paths.
func (d *Disk) tryFirst(ctx context.Context, p *path, left int) (*link, error) {
	if deadline, ok := ctx.Deadline(); ok && left > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/time.Duration(left))
		defer cancel()
	}
	l, err := d.dial(ctx, p)
	if err != nil {
		return nil, err
	}
	if err = d.adopt(l); err == nil {
		err = d.fenceWritesInDoubt(ctx, l)
	}
	if err != nil {
		l.logOut(ctx)
		return nil, err
	}
	return l, nil
}

// adopt makes the LUN behind l the Disk's volume.
func (d *Disk) adopt(l *link) (err error) {
	f := &l.found
	if was := d.cfg.Resume; was != nil {
		check := same
		if len(d.paths) > 1 && was.Portal != l.path.Portal {
			check = func(was *Info, f *findings) error { return alike(was, f, true) }
		}
		if err := check(was, f); err != nil {
			return err
		}
	}
	if d.identity = f.identity(); len(d.paths) > 1 && d.identity.designator == "" {
		return fmt.Errorf("LUN %d has no designator by which to know it on another path; use one path", d.cfg.LUN)
	}
	if d.format, err = newFormat(f, d.cfg.PI, l.limits().MaxTransfer); err != nil {
		return err
	}
	readOnly := d.cfg.ReadOnly || f.mode.WriteProtected
	d.size.Store(f.size())
	d.geometry = d.format.geometry(f, readOnly)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.info = Info{
		Vendor: f.inquiry.Vendor, Product: f.inquiry.Product, Revision: f.inquiry.Revision,
		Identity: f.id.Identity, Serial: f.serial,
		BlockSize: d.format.blockSize, PIType: d.format.piType, FormattedPI: f.formattedPI(),
		ReadOnly: readOnly, Sessions: d.sessions(),
		Limits: f.limits, Provisioning: f.thin,
		MaxTransfer: d.format.maxBlocks * d.format.blockSize,
	}
	return nil
}
