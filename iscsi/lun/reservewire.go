package lun

import (
	"cmp"
	"context"
	"math"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// The commands of persistent reservations.

// maxReserveIn is the most that their allocation length can ask for, in whole keys.
const maxReserveIn = math.MaxUint16 &^ 7

func readKeys(ctx context.Context, u unit) (scsi.Registrations, error) {
	return readList(ctx, u, scsi.ReadKeys, scsi.ParseKeys)
}

func readFullStatus(ctx context.Context, u unit) ([]scsi.Registrant, error) {
	return readList(ctx, u, scsi.ReadFullStatus, scsi.ParseFullStatus)
}

// readList asks for all at once: a target may give the length of what fitted, and a key that is cut off would count as gone.
func readList[T any](ctx context.Context, u unit, cdb func(uint16) scsi.CDB, parse func([]byte) (T, error)) (T, error) {
	n := min(maxReserveIn, u.session.Limits().MaxTransfer)
	return ask(ctx, u, n, func(n int) scsi.CDB { return cdb(uint16(min(n, maxReserveIn))) }, parse)
}

func readReservation(ctx context.Context, u unit) (scsi.Reservation, error) {
	return ask(ctx, u, scsi.ReservationLen, fixed(scsi.ReadReservation()), scsi.ParseReservation)
}

func reserveOut(ctx context.Context, u unit, out scsi.ReserveOut) error {
	return u.do(ctx, &iscsi.Task{CDB: out.CDB(), Transfer: iscsi.Transfer{Write: true, Data: out.Append(nil)}})
}

// removeKey preempts victim, if anyone has it, through u with its key. What the victim holds goes to u unchanged.
func removeKey(ctx context.Context, u unit, key, victim uint64) error {
	list, err := readKeys(ctx, u)
	if err != nil || copies(list, victim) == 0 {
		return err
	}
	held, err := readReservation(ctx, u)
	if err != nil {
		return err
	}
	// Without a reservation the type has no effect, but must be valid.
	err = reserveOut(ctx, u, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: cmp.Or(held.Type, scsi.WriteExclusive), Key: key, ActionKey: victim})
	if isConflict(err) { // another host has removed one of the two
		return nil
	}
	return err
}

func isConflict(err error) bool { return hasStatus(err, scsi.StatusReservationConflict) }

// didNotRun reports whether err is the target's word that a command has had no effect.
// LIO registers a key first, and then reports that it could not store it.
func didNotRun(err error) bool {
	r := reactionTo(err)
	return r != &noAnswer && !r.has(mayHaveRun|cutShort|storeFailed)
}

// unlessRefused drops the error of a question that the target will not answer, however it says so.
func unlessRefused(err error) error {
	if r := reactionTo(err); isFinalRefusal(err) && !r.has(newLogin) || r.has(mayHaveRun|storeFailed) {
		return nil
	}
	return optional(err)
}
