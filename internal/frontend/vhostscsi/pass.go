package vhostscsi

import (
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// maxPassing bounds the commands that pass through at once. Further ones get BUSY.
const maxPassing = 32

// passers is the allow list. Each runs on a goroutine of its own, and may wait for the LUN.
var passers = map[scsi.Opcode]func(*command) result{
	scsi.OpTestUnitReady:        (*command).testUnitReady,
	scsi.OpRequestSense:         (*command).requestSense,
	scsi.OpInquiry:              (*command).inquiry,
	scsi.OpModeSense6:           (*command).modeSense,
	scsi.OpModeSense10:          (*command).modeSense,
	scsi.OpReadCapacity10:       (*command).readCapacity10,
	scsi.OpServiceActionIn16:    (*command).readCapacity16,
	scsi.OpPersistentReserveIn:  (*command).reserveIn,
	scsi.OpPersistentReserveOut: (*command).reserveOut,
}

func (c *command) pass() {
	q, run := c.queue, passers[c.cdb.Opcode()]
	if run == nil {
		c.finish(invalidOpcode)
		return
	}
	select {
	case q.passing <- struct{}{}:
		go func() {
			r := run(c)
			<-q.passing
			c.finish(r)
			q.ring.Notify()
		}()
	default:
		c.finish(result{status: scsi.StatusBusy})
	}
}

// ask runs a command on the LUN that returns up to n bytes.
func (c *command) ask(cdb scsi.CDB, n int) ([]byte, result) {
	t := iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Data: make([]byte, min(int64(n), c.queue.disk.Geometry().MaxTransfer))}}
	if err := c.queue.disk.Do(c.queue.ring.Connection(), &t); err != nil {
		return nil, refusalOf(err)
	}
	return t.Data[:t.Moved], good
}

// answer gives the guest as much of data as its CDB has asked for.
func (c *command) answer(data []byte, allocation uint32) result {
	data = data[:min(len(data), int(allocation))]
	switch {
	case !c.out.isEmpty() || c.in.tuples != 0:
		return invalidLength
	case len(data) > c.in.data:
		return overrun
	case !c.chain.Writable.Write(data, c.in.dataAt()):
		return malformed
	}
	return result{moved: len(data)}
}

func (c *command) testUnitReady() result {
	_, r := c.ask(scsi.TestUnitReady(), 0)
	return r
}

// requestSense asks with TEST UNIT READY. The real command would take a unit attention
// away as data, and the Disk would miss a power-on or a change of the volume.
func (c *command) requestSense() result {
	const descriptor = 0x01
	r := check(scsi.KeyUnitAttention, scsi.Code(c.queue.attention.Swap(0)))
	if r.code == 0 {
		r = c.testUnitReady()
	}
	if r.response != responseOK {
		return r
	}
	cdb := c.cdb.Bytes()
	return c.answer(scsi.Sense{Key: r.key, Code: r.code}.Append(nil, cdb[1]&descriptor != 0), uint32(cdb[4]))
}

func (c *command) reportLUNs() result {
	const ordinary, wellKnown, all = 0, 1, 2 // SELECT REPORT
	cdb := c.cdb.Bytes()
	switch allocation := be.Uint32(cdb[6:]); cdb[2] {
	case ordinary, all:
		return c.answer([]byte{3: 8, 15: 0}, allocation)
	case wellKnown:
		return c.answer([]byte{7: 0}, allocation)
	}
	return invalidField
}

func (c *command) reserveIn() result {
	const reportCapabilities, refused = 2, 0x88 // RLR_C and SIP_C
	cdb := c.cdb.Bytes()
	allocation := be.Uint16(cdb[7:])
	data, r := c.ask(c.cdb, int(allocation))
	if r != good {
		return r
	}
	if cdb[1] == reportCapabilities && len(data) > 2 {
		data[2] &^= refused
	}
	return c.answer(data, uint32(allocation))
}

// reserveOut lets the guest act for this attachment's sessions, and for no other initiator.
func (c *command) reserveOut() result {
	const flagsAt, otherInitiators = 20, 0x08 // SPEC_I_PT
	q, cdb := c.queue, c.cdb.Bytes()
	switch refusal := c.carries(true, scsi.ReserveOutLen, 0); {
	case q.disk.Geometry().ReadOnly: // it could keep the writers out, and abort their commands
		return writeProtected
	case scsi.ReserveAction(cdb[1]) > scsi.ActionRegisterAndIgnore:
		return invalidField
	case be.Uint32(cdb[5:]) != scsi.ReserveOutLen:
		return invalidListLen
	case refusal != good:
		return refusal
	}
	t := iscsi.Task{CDB: c.cdb, Transfer: iscsi.Transfer{Write: true, Data: make([]byte, scsi.ReserveOutLen)}}
	switch {
	case !c.chain.Readable.Read(t.Data, c.out.dataAt()):
		return malformed
	case t.Data[flagsAt]&otherInitiators != 0:
		return invalidParameter
	}
	if err := q.disk.Do(q.ring.Connection(), &t); err != nil {
		return refusalOf(err)
	}
	return result{moved: len(t.Data)}
}
