package device

import (
	"slices"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// unit is a logical unit: its files, and what all sessions share of it.
type unit struct {
	*store.LUN
	number       int
	address      scsi.LUN
	slot         int // a small number that no other unit has meanwhile
	reservations reservations

	// The server's lock guards these.
	users []string
	links map[*Nexus]*link
}

func (u *unit) admits(user string) bool { return u.users == nil || slices.Contains(u.users, user) }

// need is what a command does to a unit, as far as reservations and write
// protection care (SPC-4, 5.13.1; SBC-3, 4.17).
type need uint8

const (
	needsNothing need = iota
	needsRead
	needsControl // it counts as a write for a reservation, and changes no block
	needsWrite
)

// permit reports whether c may do n, and ends it otherwise. Execute asks again,
// so a command that waited for its data cannot slip past a new reservation.
func (c *Command) permit(n need) bool {
	c.need = n
	switch {
	case n == needsNothing:
		return true
	case !c.unit.reservations.allow(c.nexus.port, n):
		c.conflict()
	case n == needsWrite && c.unit.ReadOnly():
		c.Fail(scsi.Sense{Key: scsi.KeyDataProtect, Code: scsi.CodeWriteProtected})
	default:
		return true
	}
	return false
}

func (c *Command) conflict() {
	c.abort()
	c.Status = scsi.StatusReservationConflict
}
