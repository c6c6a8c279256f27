// Package reservation shows and changes a LUN's persistent reservations (SPC-4,
// 5.13), and says in plain words why a target refused. A target knows a session
// by its initiator name and ISID, so this must run on the Disk that does the I/O.
package reservation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Disk is the part of a *lun.Disk that this package needs.
type Disk interface {
	Do(ctx context.Context, t *iscsi.Task) error
}

// Key is a reservation key. A *Key is a command-line flag. In JSON it is a
// string, since many readers round a number of 64 bits.
type Key uint64

func (k Key) String() string { return fmt.Sprintf("%#x", uint64(k)) }

// Set reads hex digits with or without 0x, as sg_persist does.
func (k *Key) Set(text string) error {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0x"), 16, 64)
	if err != nil {
		return errors.New("want up to 16 hex digits, such as 0xa1")
	}
	*k = Key(n)
	return nil
}

// Type names the flag's value in a usage text.
func (*Key) Type() string { return "KEY" }

// MarshalText implements encoding.TextMarshaler.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Key) UnmarshalText(text []byte) error { return k.Set(string(text)) }

// State is what a LUN reports. Scripts rely on its JSON form.
type State struct {
	Generation uint32 `json:"generation"`
	Keys       []Key  `json:"keys"`
	Held       *Held  `json:"reservation"`
}

// Held is a reservation.
type Held struct {
	Key  Key    `json:"key"` // 0 if all registrants hold it
	Type string `json:"type"`
}

func (h *Held) String() string {
	switch {
	case h == nil:
		return "none"
	case h.Key == 0:
		return h.Type
	}
	return fmt.Sprintf("%s, held by key %v", h.Type, h.Key)
}

// Show reads the keys and the reservation.
func Show(ctx context.Context, d Disk) (State, error) {
	const most = math.MaxUint16 &^ 7 // 8,190 keys
	registered, err := ask(ctx, d, scsi.ReadKeys(most), most, scsi.ParseKeys)
	if err != nil {
		return State{}, err
	}
	r, err := read(ctx, d)
	if err != nil {
		return State{}, err
	}
	s := State{Generation: registered.Generation, Keys: make([]Key, len(registered.Keys))}
	for i, key := range registered.Keys {
		s.Keys[i] = Key(key)
	}
	if r.Held {
		s.Held = &Held{Key(r.Key), r.Type.String()}
	}
	return s, nil
}

func read(ctx context.Context, d Disk) (scsi.Reservation, error) {
	return ask(ctx, d, scsi.ReadReservation(), scsi.ReservationLen, scsi.ParseReservation)
}

func ask[T any](ctx context.Context, d Disk, cdb scsi.CDB, n int, parse func([]byte) (T, error)) (T, error) {
	t := iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Data: make([]byte, n)}}
	if err := d.Do(ctx, &t); err != nil {
		var none T
		return none, explain(err)
	}
	return parse(t.Data[:t.Moved])
}
