package iscsi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// maxLoginText limits the text of one login response, over all its PDUs.
	maxLoginText = 64 << 10
	// maxLoginPDUs limits the exchanges of one login.
	maxLoginPDUs = 64
	// nudgeInterval is how late the first response may be before the transport is told.
	nudgeInterval = 250 * time.Millisecond
)

// LoginError is a target's refusal of a login.
type LoginError struct{ Status pdu.LoginStatus }

func (e *LoginError) Error() string { return "the target refused: " + e.Status.String() }

// redirect is a refusal that names another portal (RFC 7143, 11.13.5).
type redirect struct {
	address   string
	permanent bool
}

func (r *redirect) Error() string { return fmt.Sprintf("the target has moved to %.80q", r.address) }

// secondStageError is the failure of a discovery login that the target had let through
// the security stage without CHAP. It may well succeed without that stage.
type secondStageError struct{ error }

func (e secondStageError) Unwrap() error { return e.error }

// lostTheType reports whether err is how a target fails that has forgotten the first
// stage's SessionType, and so misses a target's name. gotgt hangs up.
func lostTheType(err error) bool {
	e, refused := errors.AsType[*LoginError](err)
	_, lost := errors.AsType[*LostError](err)
	return lost || refused && e.Status.Class() == classInitiator
}

// login is the state of the login phase (RFC 7143, 6.3).
type login struct {
	s     *Session
	itt   uint32
	pdus  int
	stage pdu.Stage // the last that the target moved to
	ours  bool      // the target has shown that it is iserctl's
	terms negotiation
}

// login runs the login phase. If brief is set, it starts in the operational stage.
func (s *Session) login(ctx context.Context, discovery, brief bool, algorithms []chap.Algorithm) error {
	l := &login{s: s, itt: s.newTag(), terms: newNegotiation()}
	names, offer := pdu.Text{{Key: "InitiatorName", Value: s.cfg.InitiatorName}}, sessionOffer
	if discovery {
		names.Add("SessionType", "Discovery")
		offer = recoveryOffer
	} else {
		names.Add("TargetName", s.cfg.TargetName)
		names.Add("SessionType", "Normal")
	}
	offer = append(s.mover.Offer(discovery), offer...)
	var err error
	if brief {
		err = l.negotiate(ctx, append(names, offer...))
	} else if err = l.authenticate(ctx, names, algorithms); err == nil && l.stage != pdu.StageFullFeature {
		if err = l.negotiate(ctx, offer); discovery && l.terms.result.Get("AuthMethod") == "None" && lostTheType(err) {
			err = secondStageError{err}
		}
	}
	if err != nil {
		return err
	}
	s.keys = l.terms.result
	if err := s.mover.Start(s.keys, discovery); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == closed {
		return &LostError{s.cause}
	}
	s.state = running
	return nil
}

// negotiate runs the operational stage: it makes an offer, and answers the
// target's own until that agrees to move on.
func (l *login) negotiate(ctx context.Context, text pdu.Text) error {
	if !l.ours {
		text = slices.DeleteFunc(text, func(p pdu.Pair) bool { return p.Key == loginkeys.InlineWrite })
	}
	l.terms.offer(text)
	req := pdu.Login{Transit: true, Current: pdu.StageOperational, Next: pdu.StageFullFeature}
	for {
		rsp, theirs, err := l.exchange(ctx, req, text)
		if err != nil {
			return err
		}
		if text, err = l.terms.receive(theirs); err != nil || rsp.Transit {
			return err
		}
	}
}

// exchange sends one request and gathers its response, which may continue over
// several PDUs. Our own text always fits one.
func (l *login) exchange(ctx context.Context, req pdu.Login, text pdu.Text) (rsp pdu.Login, theirs pdu.Text, err error) {
	out := text.Bytes()
	if len(out) > pdu.MaxLoginData {
		return rsp, nil, errors.New("the target proposed more keys than one reply can answer")
	}
	var in []byte
	for {
		r, err := l.roundTrip(ctx, req, out)
		if err != nil {
			return rsp, nil, err
		}
		rsp.Decode(&r.Header)
		if l.pdus == 1 {
			l.ours = r.Get(pdu.StatSN) == loginkeys.OurStatSN
		}
		in = append(in, r.data...)
		switch {
		case rsp.Status.Class() != 0:
			return rsp, nil, refusal(rsp.Status, in)
		case rsp.Version != 0 || rsp.Current != req.Current || rsp.Transit && rsp.Continue:
			return rsp, nil, fmt.Errorf("the Login Response is malformed (flags %#02x, version %d)", r.Flags(), rsp.Version)
		case rsp.ISID != l.s.cfg.ISID && rsp.ISID != [6]byte{}:
			// A login has no digest, and a session under a damaged ISID fences no older one.
			return rsp, nil, fmt.Errorf("the Login Response has ISID %x, not our %x", rsp.ISID, l.s.cfg.ISID)
		case rsp.Transit && rsp.Next != req.Next && rsp.Next != pdu.StageFullFeature:
			return rsp, nil, fmt.Errorf("the target moved to login stage %d, but we asked for %d", rsp.Next, req.Next)
		case len(in) > maxLoginText:
			return rsp, nil, fmt.Errorf("the target's login text is above the limit of %d KiB", maxLoginText>>10)
		case !rsp.Continue:
			if rsp.Transit {
				l.stage = rsp.Next
			}
			theirs, err = pdu.ParseText(in)
			return rsp, theirs, err
		}
		out = nil
	}
}

func refusal(status pdu.LoginStatus, data []byte) error {
	// Without an address, a redirect is a plain refusal.
	if address, ok := skim(data).Get("TargetAddress"); ok && status.Class() == classRedirect {
		return &redirect{address, status == pdu.LoginMovedPermanently}
	}
	return &LoginError{status}
}

func (l *login) roundTrip(ctx context.Context, req pdu.Login, data []byte) (reply, error) {
	if l.pdus++; l.pdus > maxLoginPDUs {
		return reply{}, fmt.Errorf("the target did not finish the login in %d exchanges", maxLoginPDUs)
	}
	var h pdu.Header
	h.Reset(pdu.OpLogin, 0)
	req.ISID = l.s.cfg.ISID
	req.Encode(&h)
	pending := l.s.request(&h, l.itt, data)
	for l.pdus == 1 && ctx.Err() == nil {
		soon, cancel := context.WithTimeout(ctx, nudgeInterval)
		r, err := l.s.await(soon, pending)
		late := soon.Err() != nil
		cancel()
		if err == nil || !late {
			return r, err
		}
		l.s.mover.Nudge()
	}
	r, err := l.s.await(ctx, pending)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no Login Response came: %w", err)
	}
	return r, err
}
