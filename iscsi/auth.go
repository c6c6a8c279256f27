package iscsi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Errors of a login that callers branch on, with errors.Is.
var (
	// ErrInitiatorProof means that the target refused our CHAP response. A
	// connection that is lost at that point counts too, and adds a LostError.
	ErrInitiatorProof = errors.New("the initiator's CHAP proof failed")
	// ErrTargetProof means that the target did not show that it has Config.TargetCHAP.
	ErrTargetProof = errors.New("the target's CHAP proof failed")
	// ErrNoCHAPHash means that the target agreed to CHAP, and then refused our hashes.
	ErrNoCHAPHash = errors.New("the target takes no CHAP algorithm")
)

// authStep is what the security stage waits for.
type authStep uint8

const (
	awaitMethod authStep = iota
	awaitChallenge
	awaitVerdict // on our response; with mutual CHAP, that is the target's response
	awaitTransit
)

// auth is the initiator's side of the security stage (RFC 7143, 12.1.3).
type auth struct {
	ours, theirs chap.Credentials
	algorithms   []chap.Algorithm
	step         authStep
	challenge    chap.Challenge // ours, for mutual CHAP
}

// authenticate runs the security stage. Its first request carries text.
func (l *login) authenticate(ctx context.Context, text pdu.Text, algorithms []chap.Algorithm) error {
	a := auth{ours: l.s.cfg.CHAP.chap, theirs: l.s.cfg.TargetCHAP.chap, algorithms: algorithms}
	text.Add("AuthMethod", a.methods())
	l.terms.offer(text)
	for {
		req := pdu.Login{Transit: a.step != awaitChallenge, Current: pdu.StageSecurity, Next: pdu.StageOperational}
		rsp, theirs, err := l.exchange(ctx, req, text)
		if err != nil {
			return a.explain(err)
		}
		if method, _ := theirs.Get("AuthMethod"); method == "None" && a.theirs.IsSet() {
			return errSkippedProof
		}
		answers, err := l.terms.receive(slices.DeleteFunc(slices.Clone(theirs), isCHAP))
		if err == nil {
			text, err = a.advance(l.terms.result["AuthMethod"], theirs)
		}
		switch {
		case err != nil:
			return a.explain(err)
		case rsp.Transit:
			return a.finish()
		}
		text = append(text, answers...)
	}
}

var errSkippedProof = fmt.Errorf("%w: it skipped mutual CHAP", ErrTargetProof)

func isCHAP(p pdu.Pair) bool { return strings.HasPrefix(p.Key, "CHAP_") }

func (a *auth) methods() string {
	switch {
	case a.theirs.IsSet():
		return "CHAP"
	case a.ours.IsSet():
		return "CHAP,None"
	}
	return "None"
}

// advance takes in a response, and returns what to say next. A response that
// does not have what the step waits for leaves the step as it is.
func (a *auth) advance(method string, theirs pdu.Text) (pdu.Text, error) {
	_, challenged := theirs.Get("CHAP_C")
	switch hasCHAP := slices.ContainsFunc(theirs, isCHAP); {
	case a.step == awaitMethod && method == "CHAP":
		a.step = awaitChallenge
		return pdu.Text{{Key: "CHAP_A", Value: chap.List(a.algorithms...)}}, nil
	case a.step == awaitChallenge && hasCHAP:
		return a.respond(theirs)
	case a.step > awaitChallenge && challenged:
		return nil, fmt.Errorf("%w: it sent a second challenge", ErrTargetProof)
	case a.step == awaitVerdict && hasCHAP && a.theirs.IsSet():
		return nil, a.verify(theirs)
	}
	return nil, nil
}

func (a *auth) respond(theirs pdu.Text) (pdu.Text, error) {
	picked, _ := theirs.Get("CHAP_A")
	algorithm, ok := chap.Choose(picked, a.algorithms)
	if !ok {
		return nil, &LoginError{pdu.LoginAuthFailed}
	}
	challenge, err := chap.ParseChallenge(algorithm, theirs)
	if err != nil {
		return nil, fmt.Errorf("the target's %w", err)
	}
	if sentChallenges.has(challenge) {
		return nil, fmt.Errorf("%w: it sent our own challenge back", ErrTargetProof)
	}
	a.step = awaitVerdict
	text := challenge.Respond(a.ours).Text()
	if a.theirs.IsSet() {
		a.challenge = chap.NewChallenge(algorithm)
		sentChallenges.add(a.challenge)
		text = append(text, a.challenge.Text()...)
	}
	return text, nil
}

func (a *auth) verify(theirs pdu.Text) error {
	response, err := chap.ParseResponse(theirs)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrTargetProof, err)
	case response.User != a.theirs.User:
		return fmt.Errorf("%w: its user is %.80q, not %q", ErrTargetProof, response.User, a.theirs.User)
	case !a.challenge.Verify(response, a.theirs):
		return fmt.Errorf("%w: it has another secret for %q", ErrTargetProof, a.theirs.User)
	}
	a.step = awaitTransit
	return nil
}

// finish judges the target's move to the next stage.
func (a *auth) finish() error {
	if a.theirs.IsSet() && a.step != awaitTransit {
		return errSkippedProof
	}
	return nil
}

// explain says what a refusal was a refusal of. The status does not tell. tgt
// answers a failed CHAP step with the general one, and Linux's iSER target can
// hang up before its answer has left.
func (a *auth) explain(err error) error {
	e, ok := errors.AsType[*LoginError](err)
	_, lost := errors.AsType[*LostError](err)
	switch {
	case lost && a.step == awaitChallenge:
		return fmt.Errorf("%w of %v, it seems, as it hung up at that offer: %w", ErrNoCHAPHash, a.algorithms, err)
	case lost && a.step == awaitVerdict:
		return fmt.Errorf("%w for user %q, it seems, as the target hung up at it: %w", ErrInitiatorProof, a.ours.User, err)
	case !ok || e.Status != pdu.LoginAuthFailed && e.Status != pdu.LoginInitiatorError:
		return err
	case a.step == awaitMethod && a.theirs.IsSet() && e.Status == pdu.LoginAuthFailed:
		return fmt.Errorf("%w: it declined CHAP: %w", ErrTargetProof, err)
	case a.step == awaitChallenge:
		return fmt.Errorf("%w of %v, or has no CHAP user for this initiator: %w", ErrNoCHAPHash, a.algorithms, err)
	case a.step == awaitVerdict:
		return fmt.Errorf("%w for user %q: %w", ErrInitiatorProof, a.ours.User, err)
	}
	return err
}

// sentChallenges is shared by all logins of the process, because a target
// reflects a challenge by sending it on another connection (RFC 7143, 9.2.1).
var sentChallenges challengeLog

// challengeLog holds the latest challenges, many more than can be open at once.
type challengeLog struct {
	mu     sync.Mutex
	values [256]string
	next   uint8
}

func (l *challengeLog) add(c chap.Challenge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.values[l.next] = string(c.Value)
	l.next++
}

func (l *challengeLog) has(c chap.Challenge) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.values[:], string(c.Value))
}
