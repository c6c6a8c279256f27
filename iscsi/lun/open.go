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
	links := []*link{l}
	d.use(links, true)

	ctx, d.shutdown.stop = context.WithCancel(context.Background())
	d.shutdown.background.Go(func() { d.supervise(ctx, links) })
	d.shutdown.background.Go(func() { d.rescanWhenTold(ctx) })
	d.shutdown.background.Go(func() { d.keyring.checkWhenTold(ctx) })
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
	cfg.Spread = cfg.Spread && len(cfg.Paths) > 1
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
		holds:    holds{turn: make(turn, 1)},
		logins:   make(turn, 1),
		recovery: recovery{unfenced: map[nexus]*link{}},
		moved:    make(chan struct{}),
	}
	d.cache.written = make(tally, max(cfg.Queues, 1))
	for i := range d.cache.written {
		d.queues = append(d.queues, newQueue(d, i))
	}
	for i, dialer := range cfg.Paths {
		route := cfg.route(dialer)
		d.paths = append(d.paths, &path{index: i, route: route, poll: newSignal(), Path: Path{Portal: route.Name}})
	}
	if was := cfg.Resume; was != nil {
		// Its last moments are unknown: what it had not flushed, and on which path it was.
		if was.WriteCache && !was.ReadOnly && !was.Flushed {
			d.cache.written.add(0)
		}
		if was.WritesLost {
			d.cache.failed()
		}
		// With their names, fenceResumed ends the sessions by logins. Spread ones have no one portal group.
		named := was.Sessions.Queues > 0
		if !was.ReadOnly && !was.Fenced && (!named || !cfg.Spread && was.Sessions.Paths == 0) {
			d.recovery.unfenced[nexus{was.PortalGroup, cfg.Session.ISID}] = nil
			if len(d.paths) > 1 && !named {
				d.recovery.unfenced[nexus{group: "any"}] = nil
			}
		}
	}
	d.keyring = newKeyring(d)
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
	var standby []*path
	for i, p := range order {
		l, err := d.tryFirst(ctx, p, approach{}, len(order)-i+len(standby))
		if err == nil {
			return l, d.fenceResumed(ctx, l)
		}
		if errs = append(errs, err); errors.As(err, new(inStandbyError)) {
			standby = append(standby, p)
		}
	}
	for i, p := range standby {
		l, err := d.tryFirst(ctx, p, approach{activateAt: time.Now()}, len(standby)-i)
		if err == nil {
			return l, d.fenceResumed(ctx, l)
		}
		errs[slices.Index(order, p)] = err
	}
	return nil, errors.Join(errs...)
}

// fenceResumed ends the sessions of Config.Resume, or else l.
func (d *Disk) fenceResumed(ctx context.Context, l *link) error {
	was := d.cfg.Resume
	if was == nil || was.ReadOnly || was.Fenced || was.Sessions.Queues == 0 {
		return nil
	}
	ended, err := d.endSessions(ctx, []*link{l}, Earlier{Sessions: was.Sessions, Paths: d.cfg.Paths})
	// An ORDERED command vouches only for the sessions that had ended before it.
	if err == nil && (!l.ordered || ended.more || ended.missed != nil) {
		err = d.endCommands(ctx, l, ended.missed)
	}
	if err != nil {
		logOut(ctx, l)
	}
	return err
}

// tryFirst gives p its share of the time that is left for so many paths.
func (d *Disk) tryFirst(ctx context.Context, p *path, how approach, left int) (*link, error) {
	if deadline, ok := ctx.Deadline(); ok && left > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/time.Duration(left))
		defer cancel()
	}
	l, err := d.dialFirst(ctx, p, how)
	if err != nil {
		return nil, err
	}
	if err = d.adopt(l); err == nil {
		err = d.keyring.admit(ctx, l)
	}
	if err == nil {
		err = d.fenceWritesInDoubt(ctx, l, true)
	}
	if err != nil {
		logOut(ctx, l)
		return nil, err
	}
	return l, nil
}

// adopt makes the LUN behind l the Disk's volume.
func (d *Disk) adopt(l *link) (err error) {
	f := &l.found
	serial := f.serial
	if was := d.cfg.Resume; was != nil {
		if want := d.resumed(f); len(d.paths) > 1 && was.Portal != l.path.Portal {
			err = alike(&want, f, f.serial == was.Serial)
		} else {
			err = same(&want, f)
		}
		if err != nil {
			return err
		}
		serial = was.Serial
	}
	if len(d.paths) > 1 && f.id.Identity == "" {
		return fmt.Errorf("LUN %d has no designator by which to know it on another path; use one path", l.path.route.LUN)
	}
	if d.format, err = newFormat(f, d.cfg.PI, l.limits().MaxTransfer); err != nil {
		return err
	}
	readOnly := d.cfg.ReadOnly || f.mode.WriteProtected
	d.size.Store(f.size())
	d.geometry = d.format.geometry(f, readOnly)
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.paths { // an earlier try may have adopted another
		p.matched, p.serial = p == l.path, f.serial
	}
	d.info = Info{
		Vendor: f.inquiry.Vendor, Product: f.inquiry.Product, Revision: f.inquiry.Revision,
		Identity: f.id.Identity, Serial: serial,
		BlockSize: d.format.blockSize, PIType: d.format.piType, FormattedPI: f.formattedPI(),
		ReadOnly: readOnly, Sessions: d.sessions(),
		Limits: f.limits, Provisioning: f.thin,
		MaxTransfer: d.format.maxBlocks * d.format.blockSize,
	}
	return nil
}
