package lun_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	answer  = iscsitest.Answer
	request = iscsitest.Request
)

var (
	be         = binary.BigEndian
	badOpcode  = answer{Sense: scsi.Sense{Key: 5, Code: 0x2000}}
	badField   = answer{Sense: scsi.Sense{Key: 5, Code: 0x2400}}
	poweredOn  = answer{Sense: scsi.Sense{Key: 6, Code: 0x2901}}
	notYet     = answer{Sense: scsi.Sense{Key: 2, Code: 0x0401}}
	unanswered = answer{Residual: 1 << 29} // stands for no response at all
)

// device is a scripted LUN. Its parameter data is laid out by hand from SPC-4
// and SBC-3, so that it shares no mistake with the codecs.
type device struct {
	mu             sync.Mutex
	vendor         string
	luns           []uint16 // nil: it has no REPORT LUNS
	blocks         uint64
	blockSize      int
	piType         pi.Type
	only10         bool
	maxBlocks      uint32 // 0: it has no Block Limits page
	naa            byte
	likeTGT        bool // it has the identity of every tgt's first LUN
	thin           bool // it has UNMAP, of at most 1000 blocks in units of 64
	unmapAlignment uint32
	groups         []byte // the ALUA state of port groups 1, 2...; nil: it has no ALUA
	modeByte       byte   // 0x80 write-protected, 0x10 DPOFUA
	// intercept, if set, may answer in the device's place.
	intercept func(*request) (answer, bool)

	stored map[uint64][]byte // each block with its tuple
	log    [][]byte          // the CDBs so far
	lastAt uint64            // the LUN field of the last command
}

func newDevice() *device {
	return &device{vendor: "VENDOR", luns: []uint16{0}, blocks: 1 << 20, blockSize: 512, piType: pi.Type1, maxBlocks: 4096, naa: 1, modeByte: 0x10, stored: map[uint64][]byte{}}
}

func (d *device) set(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// script makes the next commands with this opcode end with these answers.
func (d *device) script(opcode byte, answers ...answer) {
	d.set(func() {
		d.intercept = func(r *request) (a answer, ok bool) {
			if ok = r.CDB[0] == opcode && len(answers) > 0; ok {
				a, answers = answers[0], answers[1:]
			}
			return a, ok
		}
	})
}

// commands returns the CDBs since the last call.
func (d *device) commands() (cdbs [][]byte) {
	d.set(func() { cdbs, d.log = d.log, nil })
	return cdbs
}

func (d *device) serve(c *iscsitest.Conn) {
	if c.AcceptLogin() {
		c.Run(func(r *request) bool { return d.respond(c, r) })
	}
}

func (d *device) respond(c *iscsitest.Conn, r *request) bool {
	group := c.Portal[len(c.Portal)-1] - '0' // a portal's name ends in its port group
	if a := d.answer(r, group); a.Residual != unanswered.Residual {
		c.Respond(r, a)
	}
	return true
}

func (d *device) answer(r *request, group byte) answer {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log, d.lastAt = append(d.log, r.CDB), r.LUN()
	if d.intercept != nil {
		if a, ok := d.intercept(r); ok {
			return a
		}
	}
	if d.only10 && r.CDB[0]&0xe0 == 0x80 {
		return badOpcode
	}
	if op := r.CDB[0]; d.groups != nil && d.groups[group-1] == 2 && op != 0x12 && op != 0xa0 && op != 0xa3 {
		return answer{Sense: scsi.Sense{Key: 2, Code: 0x040b}}
	}
	cdb := scsi.NewCDB(r.CDB[:16], r.CDB[16:])
	if rw, ok := cdb.RW(); ok {
		return d.transfer(r, rw)
	}
	switch r.CDB[0] {
	case 0x00, 0x35, 0x42, 0x93:
		return answer{}
	case 0x12:
		return d.inquiry(r.CDB, group)
	case 0x1a:
		return answer{Data: append([]byte{23, 0, d.modeByte, 0, 0x08, 18, 0x04}, make([]byte, 17)...)}
	case 0x25:
		return answer{Data: be.AppendUint32(be.AppendUint32(nil, uint32(d.blocks-1)), uint32(d.blockSize))}
	case 0x9e:
		data := append(be.AppendUint32(be.AppendUint64(nil, d.blocks-1), uint32(d.blockSize)), make([]byte, 20)...)
		if d.piType != pi.None {
			data[12] = byte(d.piType-1)<<1 | 1
		}
		if d.thin {
			data[14] = 0xc0
		}
		return answer{Data: data}
	case 0xa3:
		data := be.AppendUint32(nil, uint32(8*len(d.groups)))
		for i, state := range d.groups {
			data = append(data, state, 0, 0, byte(i+1), 0, 0, 0, 0)
		}
		return answer{Data: data}
	case 0xa0:
		if d.luns != nil {
			data := be.AppendUint64(nil, uint64(8*len(d.luns))<<32)
			for _, l := range d.luns {
				data = be.AppendUint64(data, uint64(l)<<48)
			}
			return answer{Data: data}
		}
	}
	return badOpcode
}

func page(code byte, body ...byte) answer {
	return answer{Data: append([]byte{0, code, 0, byte(len(body))}, body...)}
}

func (d *device) inquiry(cdb []byte, group byte) answer {
	switch {
	case cdb[1] == 0:
		return answer{Data: fmt.Appendf(nil, "\x00\x00\x06\x02\x1f\x11\x00\x02%-8sPRODUCT\x1b[2J     0001", d.vendor)}
	case cdb[2] == 0x00:
		return page(0x00, 0x00, 0x80, 0x83, 0xb0, 0xb2)
	case cdb[2] == 0x80 && d.likeTGT:
		return page(0x80, []byte("beaf11")...)
	case cdb[2] == 0x83 && d.likeTGT:
		return page(0x83, 1, 3, 0, 8, 0x30, 0, 0, 1, 0, 0, 0, 1)
	case cdb[2] == 0x80:
		return page(0x80, 'S', '0'+d.naa)
	case cdb[2] == 0x83:
		return page(0x83, 1, 3, 0, 8, 0x50, 0, 0, 0, 0, 0, 0, d.naa, 1, 0x15, 0, 4, 0, 0, 0, group)
	case cdb[2] == 0xb0 && d.maxBlocks > 0:
		body := make([]byte, 60)
		be.PutUint32(body[4:], d.maxBlocks)
		if d.thin {
			be.PutUint32(body[16:], 1000)
			be.PutUint32(body[20:], 1)
			be.PutUint32(body[24:], 64)
			be.PutUint32(body[28:], 1<<31|d.unmapAlignment)
		}
		return page(0xb0, body...)
	case cdb[2] == 0xb2 && d.thin:
		return page(0xb2, 0, 0xc4, 2, 0)
	}
	return badField
}

// block returns a block with its tuple, which may be changed in place.
func (d *device) block(lba uint64) []byte {
	if d.stored[lba] == nil {
		d.stored[lba] = append(make([]byte, d.blockSize), bytes.Repeat([]byte{0xff}, 8)...)
	}
	return d.stored[lba]
}

func (d *device) transfer(r *request, rw scsi.RW) answer {
	stride := d.blockSize
	if rw.Protect != 0 {
		stride += 8
	}
	var wire []byte
	if rw.Write {
		wire = r.Fetch()
	}
	for i := range int(rw.Blocks) {
		if block := d.block(rw.LBA + uint64(i))[:stride]; rw.Write {
			copy(block, wire[i*stride:])
		} else {
			wire = append(wire, block...)
		}
	}
	return answer{Data: wire}
}

func config(portals ...*iscsitest.Portal) lun.Config {
	cfg := lun.Config{Session: iscsi.Config{InitiatorName: "iqn.2026-01.test:i", TargetName: "iqn.2026-01.test:t", ISID: [6]byte{0x80}}}
	for _, p := range portals {
		cfg.Paths = append(cfg.Paths, p)
	}
	return cfg
}

// disk is an open Disk with blocking calls.
type disk struct {
	*lun.Disk
	events chan lun.Event
}

func tryOpen(t *testing.T, cfg lun.Config) (*disk, error) {
	t.Helper()
	events := make(chan lun.Event, 4096)
	cfg.Events = func(e lun.Event) { events <- e }
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	d, err := lun.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = d.Close(ctx)
	})
	return &disk{d, events}, nil
}

// open attaches dev, and forgets the commands of the probe.
func open(t *testing.T, dev *device, options ...func(*lun.Config)) *disk {
	t.Helper()
	cfg := config(&iscsitest.Portal{Serve: dev.serve})
	for _, option := range options {
		option(&cfg)
	}
	d, err := tryOpen(t, cfg)
	if err != nil {
		t.Fatal(err)
	}
	dev.commands()
	return d
}

type result chan error

func (r result) Complete(_ *block.Request, err error) { r <- err }
func (result) BatchEnd()                              {}

func (d *disk) start(r block.Request) result {
	done := make(result, 2)
	r.Owner = done
	if r.Buf != nil {
		r.Size = int64(len(r.Buf))
	}
	d.Submit(&r)
	d.Kick()
	return done
}

func (d *disk) write(off int64, data []byte) error {
	return <-d.start(block.Request{Op: block.OpWrite, Off: off, Buf: data})
}

func (d *disk) read(off int64, n int) ([]byte, error) {
	buf := bytes.Repeat([]byte{0xee}, n)
	return buf, <-d.start(block.Request{Op: block.OpRead, Off: off, Buf: buf})
}

func (d *disk) flush() error { return <-d.start(block.Request{Op: block.OpFlush}) }

// ramp is bytes 0 to 255 again and again. A 512-byte block of it has guard 0x4f10.
func ramp(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
