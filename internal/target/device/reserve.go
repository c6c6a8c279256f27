package device

import (
	"slices"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

func persistentReserveOut(c *Command, cdb []byte) {
	action, scopeAndType := scsi.ReserveAction(cdb[1]&0x1f), scsi.ReservationType(cdb[2])
	// A release of the wrong type has a code of its own.
	needsType := action == scsi.ActionReserve || action == scsi.ActionPreempt || action == scsi.ActionPreemptAndAbort
	switch {
	case action > scsi.ActionRegisterAndIgnore, needsType && !scopeAndType.Valid():
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case be.Uint32(cdb[5:]) != scsi.ReserveOutLen:
		c.refuse(scsi.CodeParameterListLength)
	default:
		c.receive(scsi.ReserveOutLen, runReserveOut)
	}
}

func runReserveOut(c *Command, wait bool) bool {
	const specifyPorts, persist = 0x08, 0x01 // SPEC_I_PT and APTPL
	cdb, flags := c.CDB.Bytes(), c.Data[20]
	cmd := scsi.ReserveOut{
		Action: scsi.ReserveAction(cdb[1] & 0x1f), Type: scsi.ReservationType(cdb[2]),
		Key: be.Uint64(c.Data), ActionKey: be.Uint64(c.Data[8:]),
	}
	registers := cmd.Action == scsi.ActionRegister || cmd.Action == scsi.ActionRegisterAndIgnore
	if flags&specifyPorts != 0 || registers && flags&persist != 0 {
		c.refuse(scsi.CodeInvalidParameter)
		return true
	}
	aborts := cmd.Action == scsi.ActionPreemptAndAbort
	if aborts && !wait {
		return false
	}
	r := &c.unit.reservations
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.apply(c.nexus.port, cmd)
	switch {
	case o.conflict:
		c.conflict()
	case o.refusal != 0:
		c.refuse(o.refusal)
	}
	for _, l := range c.nexus.server.linksTo(c.unit) {
		switch n, pending := l.nexus, &l.attention; {
		case n.port == c.nexus.port:
		case slices.Contains(o.removed, n.port):
			if pending.Or(o.attention); aborts {
				c.victims = append(c.victims, l)
			}
		case o.released && r.keyOf(n.port) != 0:
			pending.Or(attentionReleased)
		}
	}
	return true
}

func persistentReserveIn(c *Command, cdb []byte) {
	const readKeys, readReservation, reportCapabilities, readFullStatus = 0, 1, 2, 3
	r, allocation := &c.unit.reservations, uint32(be.Uint16(cdb[7:]))
	r.mu.RLock()
	defer r.mu.RUnlock()
	b := be.AppendUint32(be.AppendUint32(nil, r.generation), 0)
	switch cdb[1] & 0x1f {
	case readKeys:
		for _, g := range r.registrants {
			b = be.AppendUint64(b, g.key)
		}
	case readReservation:
		if r.kind != 0 {
			b = append(be.AppendUint64(b, r.holderKey()), 0, 0, 0, 0, 0, byte(r.kind), 0, 0)
		}
	case readFullStatus:
		for _, g := range r.registrants {
			b = r.appendStatus(b, g)
		}
	case reportCapabilities:
		// ALL_TG_PT is taken, as there is one target port. The mask has all six types.
		c.answer([]byte{1: 8, 2: 0x04, 3: 0x80, 4: 0xea, 5: 0x01, 7: 0}, allocation)
		return
	default:
		c.refuse(scsi.CodeInvalidFieldInCDB)
		return
	}
	be.PutUint32(b[4:], uint32(len(b)-8))
	c.answer(b, allocation)
}

// appendStatus adds a full status descriptor, which ends in the TransportID of
// an iSCSI initiator port (SPC-4, 6.16.5 and 7.6.4.6).
func (r *reservations) appendStatus(b []byte, g registrant) []byte {
	name := make([]byte, max(20, (len(g.port)+4)&^3)) // with a NUL and padding
	copy(name, g.port)
	d := make([]byte, 28)
	be.PutUint64(d, g.key)
	if r.heldBy(g.port) {
		d[12], d[13] = 0x01, byte(r.kind)
	}
	be.PutUint16(d[18:], 1) // the relative target port
	be.PutUint32(d[20:], uint32(4+len(name)))
	d[24] = 0x45 // iSCSI, with an ISID
	be.PutUint16(d[26:], uint16(len(name)))
	return append(append(b, d...), name...)
}
