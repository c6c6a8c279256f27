package proxy

import "sync"

// RDMAP opcodes (RFC 5040, 4.3).
const (
	opWrite        = 0
	opReadRequest  = 1
	opReadResponse = 2
	opSend         = 3
	opSendSE       = 5
)

const iserLen, bhsLen = 28, 48

// A tracker follows the commands of one connection, to tell which blocks a segment carries.
type tracker struct {
	mu       sync.Mutex
	commands map[uint32]buffer // by the STag that the initiator advertised
	reads    []buffer          // the Read Requests not yet answered, which are answered in order
	inline   buffer            // the command of the last Send, whose data has offsets in that message
}

// A buffer is where a command's transfer lies in the space of tagged offsets.
type buffer struct {
	known     bool
	lba, base uint64
}

func newTracker() *tracker { return &tracker{commands: map[uint32]buffer{}} }

// annotate learns from f, and fills in what follows its ULPDU.
func (t *tracker) annotate(f *Frame) {
	t.mu.Lock()
	defer t.mu.Unlock()
	header, payload := f.ULPDU[:headerLen(f.ULPDU)], f.ULPDU[headerLen(f.ULPDU):]
	var b buffer
	switch op := header[1] & 0x0f; {
	case (op == opSend || op == opSendSE) && f.Dir == ToTarget && len(header) == untaggedLen:
		t.annotateSend(f, payload, int64(be.Uint32(header[14:])))
	case op == opReadRequest && len(payload) >= 28: // RFC 5040, 4.4
		sink, source := be.Uint64(payload[4:]), be.Uint64(payload[20:])
		read := t.commands[be.Uint32(payload[16:])]
		read.base += sink - source
		t.reads = append(t.reads, read)
	case op == opReadResponse && len(t.reads) > 0:
		b = t.reads[0]
		if last := header[0]&0x40 != 0; last {
			t.reads = t.reads[1:]
		}
	case op == opWrite:
		b = t.commands[be.Uint32(header[2:])]
	}
	if b.known {
		f.Data, f.LBA, f.Offset = payload, b.lba, int64(be.Uint64(header[6:])-b.base)
	}
}

// annotateSend is for a segment that starts at offset at of a Send to the target.
func (t *tracker) annotateSend(f *Frame, payload []byte, at int64) {
	if at == 0 {
		if f.Command, f.LBA = t.noteCommand(payload); f.Command {
			t.inline = buffer{true, f.LBA, iserLen + bhsLen + 4*uint64(payload[iserLen+4])} // behind any AHS
		} else {
			t.inline = buffer{}
		}
	}
	start := int64(t.inline.base)
	if skip := max(start-at, 0); t.inline.known && skip < int64(len(payload)) {
		f.Data, f.LBA, f.Offset = payload[skip:], t.inline.lba, at+skip-start
	}
}

// noteCommand reads the iSER header (RFC 7145, 9.2) and the SCSI Command PDU (RFC 7143, 11.3) behind it.
func (t *tracker) noteCommand(message []byte) (known bool, lba uint64) {
	const (
		writeValid, readValid = 0x08, 0x04
		read16, write16       = 0x88, 0x8a
	)
	if len(message) < iserLen+bhsLen {
		return false, 0
	}
	cdb := message[iserLen+32:]
	known, lba = cdb[0] == read16 || cdb[0] == write16, be.Uint64(cdb[2:])
	if message[0]&writeValid != 0 {
		t.commands[be.Uint32(message[4:])] = buffer{known, lba, be.Uint64(message[8:])}
	}
	if message[0]&readValid != 0 {
		t.commands[be.Uint32(message[16:])] = buffer{known, lba, be.Uint64(message[20:])}
	}
	return known, lba
}
