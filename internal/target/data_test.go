package target

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

func TestWritesMayBeImmediateSolicitedOrMixed(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	for i, tc := range []struct{ size, immediate int }{
		{512, 512}, {8192, 8192}, {512, 0}, {1 << 20, 0}, {512 << 10, 8192}, {4096, 1001},
	} {
		data, back := pattern(byte(i), tc.size), make([]byte, tc.size)
		p.must(p.write(0, i, data, tc.immediate))
		r.expectStored(i, data)
		p.must(p.read(0, i, back))
		equal(t, "read back", bytes.Equal(back, data), true)
	}
}

func TestTheWriteBaseCoversImmediateDataIfTheInitiatorSaysSo(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.session("TaggedBufferForSolicitedDataOnly=No"), pattern(1, 4096)
	c := p.write(0, 0, data, 0)
	c.data = data[:1024]
	p.must(c)
	r.expectStored(0, data)
}

func TestAWhollyImmediateWriteIgnoresItsSTag(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.ready(dial(t, r.Addr(), likeLibiscsi)), pattern(1, 512)
	c := p.write(0, 0, data, 512)
	c.write = verbs.Window{Key: 0xbad00}
	p.must(c)
	r.expectStored(0, data)
}

func TestImmediateDataThatOldLibiscsiOnlyAnnouncesIsFetched(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.ready(dial(t, r.Addr(), likeLibiscsi)), pattern(1, 16<<10)
	c := p.write(0, 0, data, 0)
	c.data = data[:8192]
	p.queueRaw(c.appendTo(nil)[:76])
	p.send()
	equal(t, "status", p.expect(0x21, c.itt()).bhs[3], 0)
	r.expectStored(0, data)
}

func TestImmediateDataThatWasNotAgreedFailsTheCommand(t *testing.T) {
	for name, tc := range map[string]struct {
		piType          pi.Type
		key             string
		size, immediate int
	}{
		"turned off":         {pi.None, "ImmediateData=No", 512, 512},
		"on a PI target":     {pi.Type1, "ImmediateData=Yes", 512, 512},
		"beyond the burst":   {pi.None, "FirstBurstLength=512", 1024, 1024},
		"beyond the segment": {pi.None, "TargetRecvDataSegmentLength=512", 1024, 1024},
		"beyond the EDTL":    {pi.None, "ImmediateData=Yes", 512, 1024},
	} {
		r := newRig(t, setup{piType: tc.piType})
		p := r.session(tc.key)
		c := p.write(0, 0, pattern(1, tc.size), tc.size)
		c.data = pattern(1, tc.immediate)
		res := p.run(c)
		equal(t, name, res.sense(), [3]byte{0x0b, 0x0c, 0x0c})
		r.expectUnwritten(0, 1024)
	}
}

func TestResidualsAreReported(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.session(), pattern(1, 2048)
	const over, under = 0x84, 0x82
	oneRead, twoReads, oneWrite := cdb10(0x28, 0, 0, 1), cdb10(0x28, 0, 0, 2), cdb10(0x2a, 0, 0, 1)
	for _, tc := range []struct {
		name     string
		c        request
		flags    byte
		residual uint32
		filled   int
	}{
		{"short read", p.in(make([]byte, 2048), oneRead[:]...), under, 1536, 512},
		{"long read", p.in(make([]byte, 512), twoReads[:]...), over, 512, 512},
		{"short INQUIRY", p.in(make([]byte, 100), 0x12, 0, 0, 0, 36), under, 64, 36},
		{"short solicited write", p.out(data, 0, oneWrite[:]...), under, 1536, 0},
		{"short immediate write", p.out(data, 2048, oneWrite[:]...), under, 1536, 0},
	} {
		res := p.run(tc.c)
		equal(t, tc.name, fmt.Sprint(res.status(), res.bhs[1], res.u32(44), res.filled), fmt.Sprint(0, tc.flags, tc.residual, tc.filled))
	}
	r.expectStored(0, data[:512])
	r.expectUnwritten(1, 1536)
}

func TestSenseFitsTheReceiveBuffersOfLinuxInitiators(t *testing.T) {
	p := newRig(t, setup{}).session()
	res := p.run(p.read(0, 1<<20, make([]byte, 512)))
	equal(t, "status", res.status(), 2)
	equal(t, "sense", res.sense(), [3]byte{5, 0x21, 0})
	equal(t, "SenseLength", int(be.Uint16(res.data)), len(res.data)-2)
	equal(t, "AHS length", res.bhs[4], 0)
	equal(t, "size", res.size <= 76+128 && res.size-76-len(res.data) < 4, true)
	equal(t, "bytes written", res.filled, 0)
}

func TestSendWithInvalidateFollowsTheCMFlags(t *testing.T) {
	r := newRig(t, setup{})
	for _, tc := range []struct {
		private []byte
		reply   byte
	}{{likeKernel.Private, 0x80}, {likeLibiscsi.Private, 0xc0}, {nil, 0xc0}} {
		p := r.ready(dial(t, r.Addr(), verbs.Params{IRD: 4, Private: tc.private}))
		equal(t, "private data", string(p.accepted.Private), string([]byte{tc.reply, 0, 0, 0}))
		buf := make([]byte, 512)
		for _, c := range []request{p.read(0, 0, buf), p.write(0, 0, buf, 0), p.write(0, 0, buf, 512), p.read(0, 1<<20, buf)} {
			want := max(c.read.Key, c.write.Key)
			if tc.reply&0x40 != 0 {
				want = 0
			}
			equal(t, "invalidated", p.run(c).invalidated, want)
		}
	}
}

func TestReadsBeyondTheInitiatorsIRDAreQueued(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.ready(dial(t, r.Addr(), likeLibiscsi)), pattern(1, 128*4096)
	equal(t, "ORD", p.accepted.ORD, 4)
	var writes []request
	for i := range 128 {
		writes = append(writes, p.write(0, i*8, data[i*4096:][:4096], 0))
	}
	p.mustAll(writes)
	r.expectStored(0, data)
}

func TestThereIsAReceiveForEveryCommandAndSpares(t *testing.T) {
	r := newRig(t, setup{})
	r.session()
	r.spy.mu.Lock()
	defer r.spy.mu.Unlock()
	equal(t, "enough receives", r.spy.config.Receives >= 128+6, true)
	equal(t, "room for a default AHS", r.spy.config.ReceiveLen >= 76+256+8192, true)
}

func TestAWriteIsNotStoredUntilAllOfItHasArrived(t *testing.T) {
	r := newRig(t, setup{lessen: func(c *verbs.Caps) { c.MaxRegionLen = 8192 }})
	p, data := r.session(), pattern(1, 32<<10)
	c := p.write(0, 0, data, 4096)
	c.write = p.expose(data[4096:len(data)-1], verbs.RemoteRead) // the last Read fails
	p.send(c)
	p.expectClosed()
	check(t, r.Close())
	r.expectUnwritten(0, len(data))
}

func TestAWriteIsNotStoredIfItsRegionHasAHole(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	r.spy.short.Store(true)
	p.send(p.write(0, 0, pattern(1, 4096), 0))
	p.expectClosed()
	r.expectLog("brought 4095 of 4096 bytes")
	r.expectUnwritten(0, 4096)
}

// devices are the kinds of adapter that the data path has to work on.
var devices = map[string]func(*verbs.Caps){
	"iwarp":              nil,
	"one element":        func(c *verbs.Caps) { c.MaxSGE = 1 },
	"only regions":       func(c *verbs.Caps) { c.MaxSGE, c.ReadInvalidate = 0, false },
	"short regions":      func(c *verbs.Caps) { c.MaxSGE, c.MaxRegionLen = 0, 50_000 },
	"one region":         func(c *verbs.Caps) { c.MaxSGE, c.MaxRegionMemory, c.ReadInvalidate = 0, 5000, false },
	"a short send queue": func(c *verbs.Caps) { c.MaxSendQueue = 128 },
}

func TestDataSurvivesEveryDevice(t *testing.T) {
	for name, lessen := range devices {
		for _, mode := range []struct {
			piType  pi.Type
			protect byte
		}{{pi.None, 0}, {pi.Type1, 0}, {pi.Type1, 1}} {
			t.Run(fmt.Sprintf("%s/type %d/protect %d", name, mode.piType, mode.protect), func(t *testing.T) {
				r := newRig(t, setup{piType: mode.piType, lessen: lessen})
				r.disk.slow.Store(mode.protect == 1)
				p := r.session()
				var writes, reads []request
				var sent, back [][]byte
				for i, size := range []int{1 << 20, 512, 4096, 300 << 10, 512, 64 << 10, 8192, 512 * 97} {
					data, lba := pattern(byte(i), size), i<<11
					defer r.expectStored(lba, data)
					if mode.protect != 0 {
						data = protected(data, lba)
					}
					sent, back = append(sent, data), append(back, make([]byte, len(data)))
					writes = append(writes, p.write(mode.protect, lba, data, 0))
				}
				p.mustAll(writes)
				for i, buf := range back {
					reads = append(reads, p.read(mode.protect, i<<11, buf))
				}
				p.mustAll(reads)
				equal(t, "read back", slices.EqualFunc(sent, back, bytes.Equal), true)
			})
		}
	}
}

func TestTheWindowShrinksToFitTheSendQueue(t *testing.T) {
	p := newRig(t, setup{lessen: devices["a short send queue"]}).dial()
	a := p.login()
	equal(t, "window", a.window(), 24)
}

func TestADeviceThatCannotCarryACommandIsRefused(t *testing.T) {
	for want, lessen := range map[string]func(*verbs.Caps){
		"too short for one command": func(c *verbs.Caps) { c.MaxSendQueue = 16 },
		"ulimit -l":                 func(c *verbs.Caps) { c.MaxRegionMemory = 4096 },
	} {
		r := newRig(t, setup{lessen: lessen})
		if _, err := tryDial(t, r.Addr(), likeKernel); err == nil {
			t.Errorf("%s: the connection was accepted", want)
		}
		r.expectLog(want)
	}
}

func TestAFileErrorFailsTheCommandAndIsLogged(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	check(t, os.Truncate(r.image, 0))
	res := p.run(p.read(0, 0, make([]byte, 512)))
	equal(t, "sense", res.sense(), [3]byte{3, 0x11, 0})
	equal(t, "bytes written", res.filled, 0)
	r.expectLog("file error on LUN 0")
	check(t, os.Truncate(r.image, lunSize)) // or the LUN would not close
}
