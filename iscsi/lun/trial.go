package lun

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// A LUN can claim PI that its target does not carry, as when a gateway passes on what a
// disk behind it says. Every read would fail, so Open tries one. Only a clear refusal
// counts: whatever else is wrong with that block or that moment is left to the I/O.

// ErrPIRefused is the error of Open for a LUN that claims PI, but does not read with it.
var ErrPIRefused = errors.New("the LUN claims protection information, but does not deliver it")

var errTrialCutShort = errors.New("the connection did not outlast a trial read")

// trialTimeout is how long the first block may hold up a login.
const trialTimeout = 5 * time.Second

// probeLink probes the LUN of l, with what only Open asks. Only dial's goroutine calls it.
func (d *Disk) probeLink(ctx context.Context, l *link, u unit) error {
	f, n := &l.found, l.path.route.LUN
	if d.Info().Depth > 0 || d.cfg.PI == PIOff {
		return f.probe(ctx, u, n)
	}
	control := step{"MODE SENSE", f.senseControl}
	err := f.probe(ctx, u, n, control)
	if was := d.cfg.Resume; err != nil || d.cfg.NoPITrial || d.recovery.noTrial || was != nil && was.PIType != pi.None {
		return err
	}
	// It comes last, since a slow read may hold up every command behind it.
	trial := &trialUnit{unit: u, late: func(sense scsi.Sense) { d.notice(l, sense) }}
	trial.address = f.address
	if err := f.tryPI(ctx, trial); err != nil {
		return fmt.Errorf("probe LUN %v with READ: %w", f.address, err)
	}
	if trial.tookAttention {
		return f.probe(ctx, u, n, control)
	}
	return nil
}

// dialFirst is dial for Open. A first block that ends the connection costs a second login.
func (d *Disk) dialFirst(ctx context.Context, p *path, how approach) (*link, error) {
	l, err := d.dial(ctx, p, how)
	if errors.Is(err, errTrialCutShort) && ctx.Err() == nil {
		d.recovery.noTrial = true
		return d.dial(ctx, p, how)
	}
	return l, err
}

func (f *findings) tryPI(ctx context.Context, u *trialUnit) error {
	protected, err := newFormat(f, PIAuto, u.session.Limits().MaxTransfer)
	if err != nil || protected.piType == pi.None {
		return nil // the caller comes to the same error
	}
	limit := trialTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	trial, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, short := range []bool{false, true} {
		protected.width.short.Store(short)
		switch err := protected.tryReads(trial, u); {
		case isLost(err) && ctx.Err() == nil:
			return fmt.Errorf("%w: %s", errTrialCutShort, err.Error())
		case isLost(err), errors.Is(err, ErrPIRefused):
			return err
		case !reactionTo(err).has(tryShortCDB):
			f.read16 = err == nil && !short
			return nil
		}
	}
	return nil
}

// tryReads returns ErrPIRefused if the first block can be read only without its tuple.
// Otherwise it returns the result of the last read.
func (f *format) tryReads(ctx context.Context, u *trialUnit) error {
	var refusal error
	// Unchecked comes first, so that a bad block is nobody's PI error.
	for _, protect := range []scsi.Protect{scsi.ProtectUnchecked, scsi.ProtectAll} {
		t, err := f.readFirstBlock(ctx, u, protect)
		if refusal = err; err == nil && t.Moved == f.blockSize {
			refusal = errors.New("the block came without its tuple")
		} else if !unsupported(err) {
			return err
		}
	}
	plain := *f
	plain.piType = pi.None
	if _, err := plain.readFirstBlock(ctx, u, scsi.ProtectNone); isLost(err) || unsupported(err) {
		return err
	}
	return fmt.Errorf("%w (type %d, RDPROTECT set): %w", ErrPIRefused, f.piType, refusal)
}

// readFirstBlock waits for nothing but unit attentions.
func (f *format) readFirstBlock(ctx context.Context, u *trialUnit, protect scsi.Protect) (*iscsi.Task, error) {
	t := &iscsi.Task{LUN: u.address}
	f.rw(t, scsi.RW{Blocks: 1}, make([]byte, f.blockSize), protect)
	t.Signature.Check = 0
	for try := 0; ; try++ {
		if err := u.try(ctx, t); reactionTo(err).repeat != atOnce || try == promptRetries {
			return t, err
		}
	}
}

// trialUnit leaves a read that takes too long to the session. Ending that instead would
// not save the login: LIO answers the next one only once the read has ended.
type trialUnit struct {
	unit
	// late hears the refusal of a read that was left. It must not block.
	late          func(scsi.Sense)
	tookAttention bool // so what the probe has found may be out of date
}

// try sends t once. If ctx ends first, t stays with the session.
func (u *trialUnit) try(ctx context.Context, t *iscsi.Task) error {
	var decided atomic.Bool
	done := make(chan struct{})
	t.Done = func(t *iscsi.Task) {
		if sense, refused := errors.AsType[scsi.Sense](t.Err); decided.Swap(true) && refused {
			u.late(sense)
		}
		close(done)
	}
	if err := u.session.Submit(t); err != nil {
		return err
	}
	u.session.Kick()
	select {
	case <-done:
	case <-ctx.Done():
		if !decided.Swap(true) {
			return context.Cause(ctx)
		}
	}
	u.hear(t, t.Err)
	u.tookAttention = u.tookAttention || reactionTo(t.Err).repeat == atOnce
	return t.Err
}
