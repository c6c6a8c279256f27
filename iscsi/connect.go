package iscsi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/portal"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Status classes (RFC 7143, 11.13.5).
const (
	classRedirect  = 1
	classInitiator = 2
	classTemporary = 3
)

const (
	maxRedirects = 8
	// The pause before a retry doubles from firstPause to lastPause, which makes
	// about 9 s in all.
	maxRetries = 8
	firstPause = 100 * time.Millisecond
	lastPause  = 2 * time.Second
)

// Login connects and logs in. ctx bounds only the login.
//
// It starts at d, or where cfg.Moves says, and follows up to 8 redirects.
// It tries again up to 8 times, within ctx, while the target answers that it
// cannot serve for now, or cuts an answer short.
func Login(ctx context.Context, d Dialer, cfg Config) (*Session, error) {
	s, err := (&connector{cfg: cfg}).connect(ctx, d)
	if err != nil {
		return nil, err
	}
	go s.monitor()
	return s, nil
}

// connector makes the connections that one login takes.
type connector struct {
	cfg       Config
	discovery bool
	// brief skips the security stage. Only discovery may: tgt replaces an older
	// session with our ISID in that stage alone.
	brief      bool
	algorithms []chap.Algorithm // what CHAP offers next
	fallback   []chap.Algorithm // and what after that is refused
}

// connect returns a running session that has no monitor yet.
func (c *connector) connect(ctx context.Context, d Dialer) (*Session, error) {
	if err := c.cfg.validate(c.discovery); err != nil {
		return nil, err
	}
	c.cfg.setDefaults()
	c.algorithms, c.fallback = c.cfg.chapOffers()

	var refusal error // the latest refusal that may pass
	for retries := 0; ; retries++ {
		s, err := c.start(ctx, d)
		if err != nil && refusal != nil && ctx.Err() != nil {
			return nil, refusal // it says more than the end of ctx does
		}
		if !mayPass(err) || retries == maxRetries {
			return s, err
		}
		refusal = err
		select {
		case <-time.After(min(firstPause<<retries, lastPause)):
		case <-ctx.Done():
			return nil, refusal
		}
	}
}

// mayPass reports whether a login that failed with err is worth another try. Over iSER,
// two threads of a busy LIO can work on one login, and one then drops the other's text.
func mayPass(err error) bool {
	e, refused := errors.AsType[*LoginError](err)
	return refused && e.Status.Class() == classTemporary || errors.Is(err, pdu.ErrCutShort)
}

// start logs in at the portal d, or where that has moved for good. While
// both fail they take turns, because a silent one uses up all of ctx.
func (c *connector) start(ctx context.Context, d Dialer) (*Session, error) {
	from := origin{d.String(), c.cfg.TargetName}
	if addr, ok := c.cfg.Moves.next(from); ok {
		switch s, err := c.follow(ctx, d.At(addr), from); {
		case err == nil:
			return s, nil
		case ctx.Err() != nil:
			c.cfg.Moves.skip(from, true)
			return nil, fmt.Errorf("redirected from %v: %w", d, err)
		}
	}
	c.cfg.Moves.skip(from, false)
	return c.follow(ctx, d, from)
}

// follow logs in at first, or wherever that leads.
func (c *connector) follow(ctx context.Context, first Dialer, from origin) (*Session, error) {
	for d, hops, forGood := first, 0, true; ; {
		s, err := c.attempt(ctx, d)
		moved, isMoved := errors.AsType[*redirect](err)
		_, secondStage := errors.AsType[secondStageError](err)
		if err == nil && hops == 0 && d.String() == from.portal {
			c.cfg.Moves.forget(from)
		}
		switch {
		case secondStage:
			c.brief = true
		case errors.Is(err, ErrNoCHAPHash) && len(c.fallback) > 0:
			c.algorithms, c.fallback = c.fallback, nil
		case isMoved && hops == maxRedirects:
			return nil, c.failure(first, fmt.Errorf("redirected more than %d times, so its portals may point at each other: %w", maxRedirects, moved))
		case isMoved:
			addr, bad := portal.Named(moved.address, d.String())
			if bad != nil {
				return nil, fmt.Errorf("%w: %w", err, bad)
			}
			if forGood = forGood && moved.permanent; forGood {
				c.cfg.Moves.record(from, addr)
			}
			d, hops = d.At(addr), hops+1
		case err != nil && hops > 0:
			return nil, fmt.Errorf("redirected from %v: %w", first, err)
		default:
			return s, err
		}
	}
}

func (c *connector) failure(d Dialer, err error) error {
	if c.discovery {
		return fmt.Errorf("log in for discovery at %v: %w", d, err)
	}
	return fmt.Errorf("log in to %q at %v: %w", c.cfg.TargetName, d, err)
}

// attempt logs in on one connection.
func (c *connector) attempt(ctx context.Context, d Dialer) (*Session, error) {
	s := &Session{
		cfg:     c.cfg,
		leave:   make(chan error, 1),
		drained: make(chan struct{}),
		gone:    make(chan struct{}),
		done:    make(chan struct{}),
		calls:   map[uint32]*call{},
		cmdSN:   1,
	}
	mover, err := d.Dial(ctx, c.cfg.Limits, (*receiver)(s))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.mover = mover
	s.slots = make([]slot, mover.Limits().Depth)
	for i := len(s.slots) - 1; i >= 0; i-- {
		s.slots[i].itt = uint32(i)
		s.free = append(s.free, uint16(i))
	}
	s.mu.Unlock()

	if err := s.login(ctx, c.discovery, c.brief, c.algorithms); err != nil {
		s.abort(err)
		<-s.gone
		return nil, c.failure(d, err)
	}
	return s, nil
}
