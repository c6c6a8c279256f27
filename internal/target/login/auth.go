package login

import (
	"bytes"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// authState is what the initiator has to send next (RFC 7143, 12.1.3).
type authState uint8

const (
	needMethod authState = iota
	needAlgorithm
	needProof
	passed
)

// authenticator runs CHAP. Its refusals all look the same to the initiator, and
// their reasons quote nothing that could be a secret or derive from one.
type authenticator struct {
	secrets   chap.File
	state     authState
	challenge chap.Challenge
	user      string // who has passed
}

func newAuthenticator(secrets chap.File) authenticator {
	if len(secrets.Users) == 0 {
		return authenticator{state: passed}
	}
	return authenticator{secrets: secrets}
}

func (a *authenticator) required() bool { return len(a.secrets.Users) > 0 }

func deny(format string, args ...any) *refusal { return refuse(pdu.LoginAuthFailed, format, args...) }

// step takes the keys of a request in the security stage, whose AuthMethod has
// been agreed if it has one. An initiator may ask to leave the stage with every
// request that takes it further.
func (a *authenticator) step(offers pdu.Text, leaving bool) (answers pdu.Text, r *refusal) {
	if !a.required() {
		return nil, nil
	}
	before := a.state
	if _, ok := offers.Get("AuthMethod"); ok {
		a.state = needAlgorithm // the key cannot come twice
	}
	keys := slices.DeleteFunc(slices.Clone(offers), func(p pdu.Pair) bool { return !strings.HasPrefix(p.Key, "CHAP_") })
	switch {
	case len(keys) == 0 && leaving && a.state == before && a.state != passed:
		return nil, deny("the initiator would leave the security stage without CHAP")
	case len(keys) == 0:
		return nil, nil
	case a.state == needAlgorithm && len(keys) == 1 && keys[0].Key == "CHAP_A":
		return a.demand(keys[0].Value)
	case a.state == needProof:
		return a.verify(keys)
	}
	return nil, deny("the CHAP keys came out of order")
}

// demand picks the initiator's favourite algorithm, and challenges it.
func (a *authenticator) demand(list string) (pdu.Text, *refusal) {
	algorithm, ok := chap.Choose(list, chap.Algorithms())
	if !ok {
		return nil, deny("the initiator offers none of the CHAP algorithms %s", chap.List(chap.Algorithms()...))
	}
	a.state, a.challenge = needProof, chap.NewChallenge(algorithm)
	return append(pdu.Text{{Key: "CHAP_A", Value: chap.List(algorithm)}}, a.challenge.Text()...), nil
}

// verify checks the initiator's proof, and only then gives ours if that is asked for.
func (a *authenticator) verify(keys pdu.Text) (pdu.Text, *refusal) {
	proof, err := chap.ParseResponse(keys)
	if err != nil {
		return nil, deny("%v", err)
	}
	// Every user is tried, so that the time taken does not tell who exists.
	var known, right bool
	for _, who := range a.secrets.Users {
		known, right = who.User == proof.User || known, a.challenge.Verify(proof, who) || right
	}
	switch {
	case !known: // the name may be a secret in the wrong field
		return nil, deny("the initiator's CHAP user is unknown")
	case !right:
		return nil, deny("the initiator has the wrong secret for the CHAP user %q", proof.User)
	}
	answers, r := a.prove(keys)
	if r == nil {
		a.state, a.user = passed, proof.User
	}
	return answers, r
}

// prove answers the initiator's challenge, if keys has one.
func (a *authenticator) prove(keys pdu.Text) (pdu.Text, *refusal) {
	if !slices.ContainsFunc(keys, func(p pdu.Pair) bool { return p.Key == "CHAP_I" || p.Key == "CHAP_C" }) {
		return nil, nil
	}
	theirs, err := chap.ParseChallenge(a.challenge.Algorithm, keys)
	switch {
	case err != nil:
		return nil, deny("%v", err)
	case bytes.Equal(theirs.Value, a.challenge.Value): // RFC 7143, 9.2.1
		return nil, deny("the initiator sent our own CHAP challenge back")
	case !a.secrets.Target.IsSet():
		return nil, deny("the initiator asks for mutual CHAP, but the target has no target_user and target_secret")
	}
	return theirs.Respond(a.secrets.Target).Text(), nil
}
