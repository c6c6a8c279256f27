package reservation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Change is one PERSISTENT RESERVE OUT. It travels on the control socket.
type Change struct {
	Action scsi.ReserveAction `json:"action"`
	// Type, if 0, is that of the present reservation for a release or a preempt,
	// and otherwise write-exclusive.
	Type           scsi.ReservationType `json:"type,omitempty"`
	Key            Key                  `json:"key"`
	ActionKey      Key                  `json:"action_key"`
	AllTargetPorts bool                 `json:"all_target_ports,omitempty"`
	Persist        bool                 `json:"persist,omitempty"`
}

// String describes c for a log.
func (c Change) String() string {
	switch {
	case c.Action == scsi.ActionRegisterAndIgnore && c.ActionKey == 0:
		return "unregister"
	case c.Action == scsi.ActionRegisterAndIgnore:
		return fmt.Sprint("register ", c.ActionKey)
	case c.Action == scsi.ActionReserve:
		return fmt.Sprint("reserve as ", c.Key)
	case c.Action == scsi.ActionRelease:
		return fmt.Sprint("release as ", c.Key)
	case c.Action == scsi.ActionClear:
		return fmt.Sprint("clear as ", c.Key)
	case c.preempts():
		return fmt.Sprint("preempt ", c.ActionKey, " as ", c.Key)
	}
	return fmt.Sprint("service action ", c.Action)
}

// Apply sends c.
func Apply(ctx context.Context, d Disk, c Change) error {
	if err := c.prepare(ctx, d); err != nil {
		return err
	}
	out := scsi.ReserveOut{
		Action: c.Action, Type: c.Type, Key: uint64(c.Key), ActionKey: uint64(c.ActionKey),
		AllTargetPorts: c.AllTargetPorts, Persist: c.Persist,
	}
	err := d.Do(ctx, &iscsi.Task{CDB: out.CDB(), Transfer: iscsi.Transfer{Write: true, Data: out.Append(nil)}})
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case IsConflict(err):
		if now, unknown := Show(ctx, d); unknown == nil {
			return exit.Errorf(exit.Busy, "reservation conflict: %s", c.whyConflict(now))
		}
		return exit.Errorf(exit.Busy, "%w, and does not say who holds the LUN", err)
	case sense.Code == scsi.CodeInvalidRelease:
		return fmt.Errorf("the reservation is not of type %v; leave out --type: %w", c.Type, err)
	case sense.Key != scsi.KeyIllegalRequest || sense.Code == scsi.CodeInvalidOpcode:
	case c.Action == scsi.ActionPreemptAndAbort:
		return fmt.Errorf("%w; not every target has --abort", err)
	case c.Persist || c.AllTargetPorts:
		return fmt.Errorf("%w; not every target has --persist and --all-target-ports", err)
	}
	return explain(err)
}

func (c *Change) preempts() bool {
	return c.Action == scsi.ActionPreempt || c.Action == scsi.ActionPreemptAndAbort
}

// prepare settles what depends on the present reservation.
func (c *Change) prepare(ctx context.Context, d Disk) error {
	if c.Action == scsi.ActionReserve {
		c.Type = cmp.Or(c.Type, scsi.WriteExclusive)
	}
	if c.Action != scsi.ActionRelease && !c.preempts() {
		return nil
	}
	r, err := read(ctx, d)
	if err != nil {
		return err
	}
	// A target would call this a success, and release nothing.
	if c.Action == scsi.ActionRelease && r.Key != 0 && Key(r.Key) != c.Key {
		return exit.Errorf(exit.Busy, "reservation conflict: key %v holds the reservation, and only the holder can release it", Key(r.Key))
	}
	c.Type = cmp.Or(c.Type, r.Type, scsi.WriteExclusive) // without a reservation it has no effect, but must be valid
	return nil
}

// IsConflict reports whether a reservation made the target refuse a command.
func IsConflict(err error) bool {
	return errors.Is(err, iscsi.StatusError(scsi.StatusReservationConflict))
}

// whyConflict works out the reason, which the status does not carry.
func (c *Change) whyConflict(now State) string {
	switch {
	case c.Action == scsi.ActionRegisterAndIgnore:
		return "the target refuses to register this attachment"
	case !slices.Contains(now.Keys, c.Key):
		return fmt.Sprintf("key %v is not registered, or has been preempted; register it first", c.Key)
	case c.preempts() && c.ActionKey != 0 && !slices.Contains(now.Keys, c.ActionKey):
		return fmt.Sprintf("key %v is not registered, so there is nothing to preempt", c.ActionKey)
	case c.Action == scsi.ActionReserve && now.Held != nil:
		return fmt.Sprintf("the LUN has a reservation already (%v); its holder can release it, or you can preempt it", now.Held)
	}
	return fmt.Sprintf("key %v is registered, but by another session than this attachment's; register here first", c.Key)
}

func explain(err error) error {
	if sense, _ := errors.AsType[scsi.Sense](err); sense.Code == scsi.CodeInvalidOpcode {
		return fmt.Errorf("the LUN does not have persistent reservations: %w", err)
	}
	if _, lost := errors.AsType[*iscsi.LostError](err); lost {
		return exit.With(exit.Transport, err)
	}
	return err
}
