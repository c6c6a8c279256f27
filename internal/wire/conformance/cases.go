// Package conformance holds the cases that check a provider against the contract
// of package verbs, and helpers that connect two ends. Tests run the cases through
// package verbstest, and "iserctl doctor --selftest" runs the same ones on a
// user's device. So this package does not import package testing.
package conformance

import (
	"slices"

	"github.com/iserctl/iserctl/verbs"
)

// Options names what a provider lacks beyond what its Caps say. The cases that
// need it are left out, weakened, or given a Limit.
type Options struct {
	// NoFilled means that Status.Filled may be -1 unless the wire has tuples.
	NoFilled bool
	// NoTags means that the device picks the whole key.
	NoTags bool
	// NoBoundsCheck means that a key reaches beyond its window.
	NoBoundsCheck bool
	// StandingKey means that keys never die, and grant every right.
	StandingKey bool
	// VagueHandshake means that the peer's Read limits may be reported wrongly, and
	// a rejection as a closed port.
	VagueHandshake bool
	// OnlyServerReads means that the connecting end cannot issue Reads, which iSER does not need.
	OnlyServerReads bool
}

// Case is one rule of the contract.
type Case struct {
	Name string
	Run  func(T)
	// Limit, if set, says why the provider is known to fail, or may.
	Limit string
	// Hazard, if set, says why the case must not run on a machine that is needed.
	Hazard string

	lacking bool
}

const (
	vagueLimits        = "iWARP drivers report the peer's Read limits each in its own way, or not at all"
	vagueReject        = "some iWARP drivers report a rejection as a closed port"
	looseBounds        = "the driver checks an access against the memory behind a window, so a live key reaches other commands' buffers"
	doubleInvalidation = "a second invalidation that reached the driver would crash a kernel with rxe"
)

func when(so bool, text string) string {
	if so {
		return text
	}
	return ""
}

// Caps returns the Caps of p at listenAddr, which is an address of this machine
// with port 0. It fails the test if they are too small for the cases.
func Caps(t TB, p verbs.Provider, listenAddr string) verbs.Caps {
	t.Helper()
	e := Resolve(t, p, Listen(t, p, listenAddr).Addr().String())
	caps := e.Caps()
	e.Reject()
	if p.Name() == "" || caps.Registration == "" || caps.MaxIRD < 4 || caps.MaxORD < 4 {
		t.Fatalf("provider %q has the caps %+v", p.Name(), caps)
	}
	return caps
}

// Cases returns those that apply to a provider with these Caps. If the first fails,
// the others will too. None closes a connection before it is accepted, which would
// break a listener on siw.
func (o Options) Cases(p verbs.Provider, listenAddr string, caps verbs.Caps) []Case {
	s := &suite{Options: o, provider: p, addr: listenAddr, caps: caps}
	return slices.DeleteFunc([]Case{
		{Name: "ConnectionCarriesASend", Run: func(t T) { s.pair(t) }},
		{Name: "HandshakeCarriesPrivateData", Run: s.handshakeCarriesPrivateData},
		{Name: "HandshakeCarriesReadLimits", Run: s.handshakeCarriesReadLimits, Limit: when(o.VagueHandshake, vagueLimits)},
		{Name: "RejectReachesThePeer", Run: s.rejectReachesThePeer},
		{Name: "RejectIsNoClosedPort", Run: s.rejectIsNoClosedPort, Limit: when(o.VagueHandshake, vagueReject)},
		{Name: "ClosedListenerStopsAccept", Run: s.closedListenerStopsAccept},
		{Name: "ClosedFollowsOpen", Run: s.closedFollowsOpen},
		{Name: "OpenRefusesWhatCapsExclude", Run: s.openRefusesWhatCapsExclude},
		{Name: "OrderlyCloseLetsWorkLeave", Run: s.orderlyCloseLetsWorkLeave},
		{Name: "CloseKeepsTheFirstCause", Run: s.closeKeepsTheFirstCause},
		{Name: "CallsAfterTheEndAreHarmless", Run: s.callsAfterTheEndAreHarmless},
		{Name: "HandlerErrorEndsTheLink", Run: s.handlerErrorEndsTheLink},
		{Name: "HandlerMayPostAndKick", Run: s.handlerMayPostAndKick},

		{Name: "SendsArriveInOrder", Run: s.sendsArriveInOrder},
		{Name: "PostCopiesSends", Run: s.postCopiesSends},
		{Name: "OverlongSendEndsTheLink", Run: s.overlongSendEndsTheLink},
		{Name: "UnsignalledWorkGivesCreditsBack", Run: s.unsignalledWorkGivesCreditsBack},
		{Name: "WriteFillsTheWindow", Run: s.writeFillsTheWindow},
		{Name: "WriteFromLocalList", Run: s.writeFromLocalList, lacking: caps.MaxSGE == 0},
		{Name: "ReadFillsTheRegion", Run: s.readFillsTheRegion},
		{Name: "ReadIntoLocalList", Run: s.readIntoLocalList, lacking: caps.MaxSGE == 0 || caps.SinkNeedsKey},
		{Name: "ReadWithInvalidate", Run: s.readWithInvalidate, lacking: !caps.ReadInvalidate},
		{Name: "ReadsBeyondORDWait", Run: s.readsBeyondORDWait},
		{Name: "CompletionsKeepTheirOrder", Run: s.completionsKeepTheirOrder},

		{Name: "MapTakesTheTag", Run: s.mapTakesTheTag, lacking: o.NoTags || o.StandingKey},
		{Name: "MapFromOffset", Run: s.mapFromOffset},
		{Name: "BuffersInTheArenaMoveBothWays", Run: s.buffersInTheArenaMoveBothWays},
		{Name: "MapStopsAtTheLimit", Run: s.mapStopsAtTheLimit},
		{Name: "UnpostedRegionIsReusable", Run: s.unpostedRegionIsReusable},
		{Name: "FilledStopsAtAHole", Run: s.filledStopsAtAHole, lacking: o.NoFilled},
		{Name: "SendInvalidates", Run: s.sendInvalidates, lacking: !caps.RemoteInvalidate},
		{Name: "DeadKeyIsRefused", Run: s.deadKeyIsRefused, lacking: o.StandingKey},
		{Name: "OldTagIsRefused", Run: s.oldTagIsRefused, lacking: o.NoTags || o.StandingKey},
		{Name: "RightsAreEnforced", Run: s.rightsAreEnforced, lacking: o.StandingKey},
		{Name: "BoundsAreEnforced", Run: s.boundsAreEnforced, lacking: o.StandingKey, Limit: when(o.NoBoundsCheck, looseBounds)},
		{Name: "SecondRegistrationEndsTheLink", Run: s.secondRegistrationEndsTheLink, lacking: o.StandingKey},
		{Name: "SecondInvalidationEndsTheLink", Run: s.secondInvalidationEndsTheLink, lacking: o.StandingKey, Hazard: doubleInvalidation},

		{Name: "SignatureOutbound", Run: s.signatureOutbound},
		{Name: "SignatureInbound", Run: s.signatureInbound},
		{Name: "SignatureFindsDamage", Run: s.signatureFindsDamage},
		{Name: "SignatureNoticesShortTransfer", Run: s.signatureNoticesShortTransfer},
		{Name: "SignatureIsAllOrNothing", Run: s.signatureIsAllOrNothing},
	}, func(c Case) bool { return c.lacking })
}
