package lun

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// maxParameterData limits what a probe reads. It holds the list of 16,384 LUNs.
const maxParameterData = 132 << 10

// unit runs commands on one logical unit, one at a time, and waits for each.
type unit struct {
	session *iscsi.Session
	address scsi.LUN
	// notice hears of each refusal, since a unit attention is told only once.
	notice func(scsi.Sense)
	// shared says that the session carries requests too, so that a context which
	// ends must not close it, and notice must not block.
	shared bool
	// first, if set, gets the session's first answer in place of notice, should that be a power-on.
	first *firstAnswer
	// mayRepeat, if set, says whether a command may be repeated now. If not, it fails with a heldError.
	mayRepeat func() bool
}

// heldError is the refusal of a command that may be repeated once the volume is confirmed.
type heldError struct{ error }

func (e heldError) Unwrap() error { return e.error }

// do runs t, and repeats it while the target says "later".
func (u unit) do(ctx context.Context, t *iscsi.Task) error {
	t.LUN = u.address
	var r retrier
	var refusal error
	for {
		err := u.try(ctx, t)
		if err == nil {
			return nil
		}
		if refusal != nil && isLost(err) && ctx.Err() != nil && !t.Write { // a caller must not think that a write did not run
			return fmt.Errorf("%w; its last answer was: %w", err, refusal)
		}
		reaction := reactionTo(err)
		pause, again := r.next(reaction)
		if refusal = err; !again || u.mustNotRepeat(t, reaction) {
			return err
		}
		if !sleep(ctx, pause) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
		if u.mayRepeat != nil && !u.mayRepeat() {
			return heldError{err}
		}
		r.resend()
	}
}

// mustNotRepeat reports whether a second t could hide what became of the first. A flush could
// succeed although writes are gone, and a caller's own command may be half done.
func (u unit) mustNotRepeat(t *iscsi.Task, r *reaction) bool {
	_, isPlainIO := t.CDB.RW()
	return r.has(mayHaveRun) || isFlush(t) && r.has(storeFailed) ||
		u.shared && (r.has(newLogin|storeFailed) || r.has(cutShort) && !isPlainIO && (t.Write || changesBlocks(t)))
}

// try sends t once.
func (u unit) try(ctx context.Context, t *iscsi.Task) error {
	if !u.shared {
		err := u.session.Do(ctx, t)
		u.hear(t, err)
		return err
	}
	// A unit attention must be heard before the next response on the session counts.
	done := make(chan struct{})
	t.Done = func(t *iscsi.Task) {
		u.hear(t, t.Err)
		close(done)
	}
	if err := u.session.Submit(t); err != nil {
		return err
	}
	u.session.Kick()
	<-done
	return t.Err
}

func (u unit) hear(t *iscsi.Task, err error) {
	sense, refused := errors.AsType[scsi.Sense](err)
	taken := (err == nil || refused) && u.first.hear(t.CDB.Opcode(), sense)
	if refused && !taken && u.notice != nil {
		u.notice(sense)
	}
}

// read runs a command that returns up to n bytes.
func (u unit) read(ctx context.Context, cdb scsi.CDB, n int) ([]byte, error) {
	t := iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Data: make([]byte, n)}}
	if err := u.do(ctx, &t); err != nil {
		return nil, err
	}
	return t.Data[:t.Moved], nil
}

// malformedError is a fault in the data of a command that succeeded.
type malformedError struct{ error }

func (e malformedError) Unwrap() error { return e.error }

// ask reads n bytes of parameter data and parses them. If they are cut short it
// asks once more, for as many as they need.
func ask[T any](ctx context.Context, u unit, n int, cdb func(n int) scsi.CDB, parse func([]byte) (T, error)) (T, error) {
	limit := min(maxParameterData, u.session.Limits().MaxTransfer)
	for first := true; ; first = false {
		var value T
		data, err := u.read(ctx, cdb(n), n)
		if err != nil {
			return value, err
		}
		if value, err = parse(data); err == nil {
			return value, nil
		}
		short, ok := errors.AsType[*scsi.ShortError](err)
		if !first || !ok || short.Need <= n {
			return value, malformedError{err}
		}
		n = min(short.Need, limit)
	}
}

// fixed adapts a CDB whose allocation length never changes to ask.
func fixed(cdb scsi.CDB) func(int) scsi.CDB { return func(int) scsi.CDB { return cdb } }

// advisory drops the error of a question whose answer a disk can do without, however
// the target declines it.
func advisory(err error) error {
	if declined(err) {
		return nil
	}
	return optional(err)
}

// optional drops the error of a command or a page that a target need not have.
func optional(err error) error {
	if _, malformed := errors.AsType[malformedError](err); malformed || unsupported(err) {
		return nil
	}
	return err
}
