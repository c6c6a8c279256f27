package target

import (
	"strings"

	"github.com/iserctl/iserctl/verbs"
)

// What the scripted initiator says.

// The second byte of a Login Request.
const (
	inSecurity      = 0x00
	inOperational   = 0x04
	toOperational   = 0x81
	toFullFeature   = 0x87
	loginContinuing = 0x40
)

func text(pairs ...string) []byte {
	var b []byte
	for _, pair := range pairs {
		b = append(append(b, pair...), 0)
	}
	return b
}

func keysOf(data []byte) map[string]string {
	keys := make(map[string]string)
	for pair := range strings.SplitSeq(string(data), "\x00") {
		if key, value, ok := strings.Cut(pair, "="); ok {
			keys[key] = value
		}
	}
	return keys
}

const loginTag, loginCID = 0x1234, 7

func (p *peer) loginRequest(flags byte, pairs ...string) request {
	r := request{bhs: bhs{0x43, flags, 8: 0x80, 13: p.isid, 21: loginCID}, data: text(pairs...)}
	if p.openISCSI {
		copy(r.bhs[8:], "\x00\x02\x3d")
	}
	r.put(16, loginTag)
	r.put(24, p.cmdSN)
	return r
}

func (p *peer) loginStep(r request) answer {
	p.t.Helper()
	p.send(r)
	return p.expect(0x23, loginTag)
}

func (p *peer) names(pairs ...string) []string {
	return append([]string{"InitiatorName=" + p.name, "TargetName=" + targetName}, pairs...)
}

// wholeLogin is a login in one request.
func (p *peer) wholeLogin(pairs ...string) request {
	return p.loginRequest(toFullFeature, append(p.names("RDMAExtensions=Yes"), pairs...)...)
}

func (p *peer) login(pairs ...string) answer {
	p.t.Helper()
	a := p.loginStep(p.wholeLogin(pairs...))
	if a.loginStatus() != 0 || a.bhs[1] != toFullFeature {
		p.t.Fatalf("login: status %#04x, flags %#02x", a.loginStatus(), a.bhs[1])
	}
	return a
}

func (p *peer) logout(reason byte) request {
	r := p.start(0x46, 0x80|reason)
	r.bhs[21] = loginCID
	return r
}

// The task management functions.
const (
	abortTask    = 1
	abortTaskSet = 2
	clearTaskSet = 4
	lunReset     = 5
)

func (p *peer) function(function, lun byte) request {
	r := p.start(0x42, 0x80|function)
	r.bhs[9] = lun
	r.put(20, noTag)
	return r
}

func (p *peer) abort(victim request) request {
	r := p.function(abortTask, victim.bhs[9])
	r.put(20, victim.itt())
	r.put(32, victim.u32(24))
	return r
}

// The second byte of a SCSI Command with the SIMPLE attribute.
const (
	noData  = 0x81
	dataIn  = 0xc1
	dataOut = 0xa1
)

func (p *peer) command(flags byte, expected int, cdb ...byte) request {
	r := p.start(0x01, flags)
	r.put(20, uint32(expected))
	copy(r.bhs[32:], cdb)
	return r
}

func (p *peer) testUnitReady() request { return p.command(noData, 0, 0x00) }

func (p *peer) in(buf []byte, cdb ...byte) request {
	r := p.command(dataIn, len(buf), cdb...)
	r.read = p.expose(buf, verbs.LocalWrite|verbs.RemoteWrite)
	return r
}

// out sends the first bytes of data with the command, and advertises the rest.
func (p *peer) out(data []byte, immediate int, cdb ...byte) request {
	r := p.command(dataOut, len(data), cdb...)
	if r.data = data[:immediate]; immediate < len(data) {
		r.write = p.expose(data[immediate:], verbs.RemoteRead)
	}
	return r
}

func cdb10(opcode, protect byte, lba, blocks int) (cdb [10]byte) {
	cdb[0], cdb[1] = opcode, protect<<5
	be.PutUint32(cdb[2:], uint32(lba))
	be.PutUint16(cdb[7:], uint16(blocks))
	return cdb
}

func stride(protect byte) int {
	if protect != 0 {
		return blockSize + 8
	}
	return blockSize
}

func (p *peer) read(protect byte, lba int, buf []byte) request {
	cdb := cdb10(0x28, protect, lba, len(buf)/stride(protect))
	return p.in(buf, cdb[:]...)
}

func (p *peer) write(protect byte, lba int, data []byte, immediate int) request {
	cdb := cdb10(0x2a, protect, lba, len(data)/stride(protect))
	return p.out(data, immediate, cdb[:]...)
}

// result is the end of a command.
type result struct {
	answer
	filled int
}

func (r *result) status() byte { return r.bhs[3] }

// sense returns the key, the ASC and the ASCQ of fixed-format sense data.
func (r *result) sense() [3]byte {
	if len(r.data) < 2+14 {
		return [3]byte{}
	}
	return [3]byte{r.data[2+2] & 0x0f, r.data[2+12], r.data[2+13]}
}

func (p *peer) run(r request) result {
	p.send(r)
	a := p.expect(0x21, r.itt())
	return result{a, p.withdraw(&r, a.invalidated)}
}

// must runs a command that has to succeed and to move all of its data.
func (p *peer) must(r request) {
	res := p.run(r)
	if res.status() != 0 || res.bhs[1] != 0x80 || r.read.Key != 0 && res.filled != r.read.Len {
		p.t.Helper()
		p.t.Fatalf("status %#x, sense %x, flags %#x, %d bytes written", res.status(), res.sense(), res.bhs[1], res.filled)
	}
}

// mustAll runs commands together, in any order.
func (p *peer) mustAll(requests []request) {
	p.t.Helper()
	open := make(map[uint32]*request)
	for i := range requests {
		open[requests[i].itt()] = &requests[i]
	}
	p.send(requests...)
	for len(open) > 0 {
		a, _ := p.next()
		r := open[a.itt()]
		if r == nil || a.bhs[0] != 0x21 || a.bhs[3] != 0 {
			p.t.Fatalf("got opcode %#x and status %#x for task %#x", a.bhs[0], a.bhs[3], a.itt())
		}
		p.withdraw(r, a.invalidated)
		delete(open, a.itt())
	}
}
