package lun

import (
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// reactions says what becomes of a command that the target did not call a success.
// The first row that fits counts. It follows what Linux does with dm-multipath on top,
// and docs/sense.md repeats it for operators.
//
// Sense data is spelled key/ASC/ASCQ. An x stands for any digit, and a v for one from
// 8 up, which makes a code a vendor's own.
var reactions = []reaction{
	// Statuses, and answers without one.
	{on: []string{"status 08"}, repeat: byTime, move: true},
	{on: []string{"status 28"}, repeat: byTime, move: true, effects: lowerDepth},
	{on: []string{"status 18"}, kind: block.ErrReservation, text: "%w: another initiator has reserved the LUN, or has preempted this one"},
	{on: []string{"status 30"}, move: true},
	{on: []string{"status 40", "status xx", "response xx"}, repeat: fewTimes, move: true, effects: cutShort},

	// These are about something else than the command, which did not run.
	{on: []string{"deferred 01/xx/xx"}, repeat: atOnce},
	{on: []string{"deferred xx/xx/xx"}, repeat: atOnce, effects: writeLost},
	{on: []string{"06/29/01"}, repeat: atOnce, move: true, effects: cacheLost | probeAgain | pollPaths},
	{on: []string{"06/29/xx"}, repeat: atOnce, move: true, effects: probeAgain | pollPaths},
	{on: []string{"06/2a/01", "06/2a/09", "06/3f/0e"}, repeat: atOnce, move: true, effects: probeAgain},
	{on: []string{"06/2a/06", "06/2a/07", "06/04/0a"}, repeat: atOnce, move: true, effects: pollPaths},
	{on: []string{"06/28/00", "06/3f/03"}, repeat: atOnce, effects: newLogin, kind: block.ErrTransport},
	{on: []string{"06/2a/03", "06/2a/05"}, repeat: atOnce, move: true, effects: keyInDoubt},
	{on: []string{"06/38/07"}, repeat: atOnce, move: true, effects: spaceLow},
	{on: []string{"06/xx/xx"}, repeat: atOnce, move: true},

	// Targets differ on the key of these codes.
	{on: []string{"xx/10/0x"}, kind: block.ErrProtection},
	{on: []string{"xx/27/07"}, kind: block.ErrNoSpace, text: "the disk has no space left: %w; free space on the target, or discard unused blocks"},
	{on: []string{"xx/27/xx"}, kind: block.ErrReadOnly, text: "the disk is read-only: %w"},
	{on: []string{"xx/04/0a"}, repeat: byTime, move: true, effects: pollPaths},
	{on: []string{"xx/04/01", "xx/04/07", "xx/04/14", "xx/55/03"}, repeat: byTime, move: true},
	{on: []string{"xx/04/0b", "xx/04/0c", "xx/25/00"}, move: true, effects: newLogin, kind: block.ErrTransport},

	// NOT READY. The last two of the first row are how an E-series says that it is pausing I/O.
	{
		on: []string{
			"02/04/00", "02/04/04", "02/04/05", "02/04/06", "02/04/08", "02/04/09",
			"02/04/11", "02/04/1a", "02/04/1b", "02/04/1d", "02/04/a1", "02/a1/02",
		},
		repeat: byTime, move: true,
	},
	// A passive controller, or a LUN that is stopped or offline. The login starts it if that
	// helps, and I/O waits until some path passes TEST UNIT READY.
	{on: []string{"02/04/xx", "02/3a/xx"}, move: true, effects: newLogin, kind: block.ErrTransport},
	// It is also LIO's word for any failure of its storage.
	{on: []string{"xx/08/00"}, repeat: fewTimes, move: true, moveFirst: true, effects: storeFailed},
	{on: []string{"02/xx/xx"}, repeat: fewTimes, move: true, moveFirst: true, effects: cutShort},

	// MEDIUM ERROR and HARDWARE ERROR.
	{on: []string{"03/11/xx", "03/13/xx", "03/14/xx"}, effects: storeFailed, kind: block.ErrMedium},
	{on: []string{"03/xx/xx"}, repeat: fewTimes, move: true, effects: storeFailed, kind: block.ErrMedium},
	{on: []string{"04/xx/xx"}, model: "IBM 2105", repeat: byTime, move: true, effects: storeFailed},
	{on: []string{"04/xx/xx"}, effects: storeFailed},

	// ILLEGAL REQUEST. The first is from an E-series controller that does not own the LUN,
	// and the second from a VNX that is copying it.
	{on: []string{"05/94/01", "05/25/xx"}, move: true, kind: block.ErrTransport},
	{on: []string{"05/20/00", "05/24/00"}, effects: notSupported | tryShortCDB},
	{on: []string{"05/20/xx", "05/21/xx", "05/22/xx", "05/24/xx", "05/26/xx"}, effects: notSupported},
	{on: []string{"05/xx/xx"}, move: true, effects: notSupported},

	// ABORTED COMMAND. A Symmetrix says 44/00, and an ETERNUS c1/01, for as long as it changes
	// controllers. Linux waits only for those two models, but they are sold under other names too.
	{on: []string{"0b/44/00", "0b/c1/01"}, repeat: byTime, move: true},
	{on: []string{"0b/44/xx", "0b/vx/xx", "0b/xx/vx"}, repeat: byTime, move: true, effects: cutShort},
	{on: []string{"0b/xx/xx"}, repeat: fewTimes, move: true, effects: cutShort},

	// NO SENSE does not say how much of the command was done.
	{on: []string{"00/xx/xx"}, repeat: byTime, move: true, effects: mayHaveRun},
	{on: []string{"07/xx/xx", "08/xx/xx", "0a/xx/xx", "0d/xx/xx", "0e/xx/xx"}},
	{on: []string{"xx/xx/xx"}, move: true},
}

// reaction is a row of reactions.
type reaction struct {
	on    []string
	model string // if set, the row is only for LUNs whose vendor and product start so

	repeat repetition
	// move sends the command to another ready path, once repeating it has not helped.
	// With moveFirst, it is repeated only if there is none.
	move, moveFirst bool
	effects         effect

	// If the command fails, its error has this kind, and this text around the answer.
	kind error
	text string
}

// repetition says how a command is sent again on the same path.
type repetition uint8

const (
	never    repetition = iota
	fewTimes            // up to fewRetries times
	byTime              // for maxRetryTime
	atOnce              // like byTime, but the first promptRetries without a pause
)

// effect is what an answer means beyond its own command.
type effect uint16

const (
	probeAgain   effect = 1 << iota // the volume may have changed, so I/O waits for a probe
	newLogin                        // it may be another one, or the path takes no commands, so I/O waits for a new link
	pollPaths                       // an access state may have changed
	keyInDoubt                      // our reservation key may be gone
	lowerDepth                      // the target has no room for so many commands
	spaceLow                        // an operator should know before writes fail
	writeLost                       // a write failed after it was acknowledged
	cacheLost                       // whatever was not flushed is gone
	storeFailed                     // in answer to a flush, so is that
	mayHaveRun                      // so only the commands of requests are repeated, to which that does no harm
	cutShort                        // it may have had its effect, so it is repeated only if a second run ends like the first
	notSupported                    // the target lacks the command, or something that it asks for
	tryShortCDB                     // that may be the 16-byte form of READ and WRITE
)

func (r *reaction) has(e effect) bool { return r.effects&e != 0 }

// noAnswer is the reaction to an error that is not the target's.
var noAnswer reaction

// reactionTo looks err up for a LUN of any model.
func reactionTo(err error) *reaction { return reactionOfModel("", err) }

func reactionOfModel(model string, err error) *reaction {
	answer := spellAnswer(err)
	for i := range reactions {
		if r := &reactions[i]; strings.HasPrefix(model, r.model) && slices.ContainsFunc(r.on, answer.fits) {
			return r
		}
	}
	return &noAnswer
}

// spelledAnswer is an answer of the target as reactions spells it, or empty. It is
// no string, because a busy target has many commands looked up.
type spelledAnswer struct {
	text [len("deferred xx/xx/xx")]byte
	n    int
}

func spellAnswer(err error) (a spelledAnswer) {
	if sense, ok := errors.AsType[scsi.Sense](err); ok {
		if sense.Deferred {
			a.n = copy(a.text[:], "deferred ")
		}
		a.add("", uint8(sense.Key))
		a.add("/", sense.Code.ASC())
		a.add("/", uint8(sense.Code))
	} else if status, ok := errors.AsType[iscsi.StatusError](err); ok {
		a.add("status ", uint8(status))
	} else if response, ok := errors.AsType[iscsi.ResponseError](err); ok {
		a.add("response ", uint8(response))
	}
	return a
}

func (a *spelledAnswer) add(prefix string, value uint8) {
	a.n += copy(a.text[a.n:], prefix)
	a.n += hex.Encode(a.text[a.n:], []byte{value})
}

func (a spelledAnswer) fits(pattern string) bool {
	if a.n != len(pattern) {
		return false
	}
	for i := range a.n {
		if got, want := a.text[i], pattern[i]; got != want && want != 'x' && (want != 'v' || got < '8') {
			return false
		}
	}
	return true
}

// needsNewLogin reports whether err calls for a new login and probe before any more I/O.
func needsNewLogin(err error) bool { return reactionTo(err).has(newLogin) }

// tellsOfChange reports whether sense is a unit attention after which the LUN may be another volume.
func tellsOfChange(sense scsi.Sense) bool {
	return sense.Key == scsi.KeyUnitAttention && reactionTo(sense).has(probeAgain|newLogin)
}

// unsupported reports whether the target does not know a command or a page.
func unsupported(err error) bool { return reactionTo(err).has(notSupported) }

// isFinalRefusal reports whether err is an answer of the target that another try would not change.
func isFinalRefusal(err error) bool {
	r := reactionTo(err)
	return r != &noAnswer && r.repeat == never
}

// declined reports whether a command that was repeated in vain has failed for a reason
// of its own, and not for the state of the LUN or of the path.
func declined(err error) bool {
	r := reactionTo(err)
	return r != &noAnswer && (r.repeat <= fewTimes || r.has(mayHaveRun)) && !r.moveFirst && !errors.Is(r.kind, block.ErrTransport)
}
