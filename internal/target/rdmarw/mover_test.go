package rdmarw

import (
	"fmt"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// device records chains, in the form "write 512@0!": the operation, its bytes on
// the wire, their offset in the peer's buffer, and ! for a signal. Package target
// has the tests that move real bytes.
type device struct {
	verbs.Conn
	regions []verbs.Region
	chains  []string
}

type region struct {
	mapping verbs.Mapping
	window  verbs.Window
	mapMost int // if not 0, it maps no more
	finish  func(*verbs.Status)
}

const peerBase = 0x7f00_0000_0000

func (d *device) Regions() []verbs.Region { return d.regions }

func (d *device) Post(chain []verbs.WR) error {
	names := [...]string{
		verbs.OpSend: "send", verbs.OpWrite: "write", verbs.OpRead: "read",
		verbs.OpReadInvalidate: "read-invalidate", verbs.OpRegister: "register", verbs.OpInvalidate: "invalidate",
	}
	var words []string
	for _, wr := range chain {
		word := names[wr.Op]
		if wr.RemoteKey != 0 {
			n := total(wr.Local)
			if wr.Region != nil {
				n = wr.Region.(*region).window.Len
			}
			word += fmt.Sprintf(" %d@%d", n, wr.RemoteAddr-peerBase)
		}
		if wr.Fence {
			word = "fenced " + word
		}
		if wr.Signal {
			word += "!"
		}
		words = append(words, word)
	}
	d.chains = append(d.chains, strings.Join(words, ", "))
	return nil
}

func total(list [][]byte) (n int) {
	for _, b := range list {
		n += len(b)
	}
	return n
}

func (r *region) Map(m *verbs.Mapping) (verbs.Window, error) {
	n := total(m.Data)
	if r.mapMost > 0 {
		n = min(n, r.mapMost)
	}
	r.mapping, r.window = *m, verbs.Window{Key: 0x100 | verbs.Key(m.Tag), Len: m.Signature.WireLen(n), Mapped: n}
	return r.window, nil
}

func (r *region) Finish() verbs.Status {
	s := verbs.Status{Filled: r.window.Len}
	if r.finish != nil {
		r.finish(&s)
	}
	return s
}

var (
	iWARP      = verbs.Caps{MaxSGE: 2, SinkNeedsKey: true, ReadInvalidate: true}
	userIWARP  = verbs.Caps{MaxSGE: 2, SinkNeedsKey: true}
	infiniBand = verbs.Caps{MaxSGE: 2}
	noElements = verbs.Caps{}

	onWire = pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: 100}, Memory: pi.Separate, Wire: true}
)

const testRegionLen = 2000

// rig is a Mover with one region, and a transfer of some elements of 512 bytes.
type rig struct {
	*Mover
	device
	region region
	c      Context
}

func newRig(caps verbs.Caps, fetch bool, sig pi.Signature, elements int) *rig {
	r := new(rig)
	r.regions = []verbs.Region{&r.region}
	r.Mover = NewMover(&r.device, caps, testRegionLen)
	t := Transfer{Fetch: fetch, Signature: sig, Tuples: make([]byte, 8*elements), Key: 7, Addr: peerBase}
	for range elements {
		t.Data = append(t.Data, make([]byte, 512))
	}
	r.c.Start(&t)
	return r
}

// run takes the transfer to its end, and chains a response if it may.
func (r *rig) run(t *testing.T) (pi.Mismatch, error) {
	t.Helper()
	for {
		if ok, err := r.Plan(&r.c, 1); !ok || err != nil {
			t.Fatalf("Plan() = %v, %v", ok, err)
		}
		var response *verbs.WR
		if r.c.Certain() {
			response = &verbs.WR{Op: verbs.OpSend}
		}
		if err := r.Mover.Post(&r.c, response); err != nil {
			t.Fatal(err)
		}
		if over, bad, err := r.Finish(&r.c); over || err != nil {
			return bad, err
		}
	}
}

func (r *rig) expect(t *testing.T, chains ...string) {
	t.Helper()
	if _, err := r.run(t); err != nil {
		t.Fatal(err)
	}
	if got, want := strings.Join(r.chains, "\n"), strings.Join(chains, "\n"); got != want {
		t.Errorf("posted\n%s\nwant\n%s", got, want)
	}
}

func TestAShortListIsOneRequest(t *testing.T) {
	newRig(infiniBand, true, pi.Signature{}, 2).expect(t, "read 1024@0!")
}

func TestALongListIsManyRequests(t *testing.T) {
	newRig(infiniBand, true, pi.Signature{}, 9).expect(t,
		"read 1024@0, read 1024@1024, read 1024@2048!", "read 1024@3072, read 512@4096!")
}

func TestAnIWARPSinkIsPlainRegions(t *testing.T) {
	newRig(iWARP, true, pi.Signature{}, 5).expect(t,
		"register, read-invalidate 2000@0!", "register, read-invalidate 560@2000!")
}

func TestProtectionIsASignatureRegionOfWholeBlocks(t *testing.T) {
	r := newRig(infiniBand, false, onWire, 5)
	r.expect(t, "register, write 1560@0, invalidate!", "register, write 1040@1560, invalidate!")
	if m := r.region.mapping; m.Signature.RefTag != 103 || &m.Tuples[0] != &r.c.t.Tuples[24] || len(m.Tuples) != 16 {
		t.Errorf("the second region has the tag %d and %d bytes of tuples", m.Signature.RefTag, len(m.Tuples))
	}
}

func TestAShortMapIsContinued(t *testing.T) {
	r := newRig(iWARP, true, pi.Signature{}, 2)
	r.region.mapMost = 700
	r.expect(t, "register, read-invalidate 700@0!", "register, read-invalidate 324@700!")
}

func TestOnlyTheResponseBehindTheLastTurnIsSignalled(t *testing.T) {
	newRig(iWARP, false, pi.Signature{}, 9).expect(t,
		"write 1024@0, write 1024@1024, write 1024@2048!", "write 1024@3072, write 512@4096, send!")
	newRig(noElements, false, pi.Signature{}, 4).expect(t,
		"register, write 2000@0, invalidate!", "register, write 48@2000, invalidate, send!")
}

func TestASinkClosesWithItsRead(t *testing.T) {
	newRig(iWARP, true, onWire, 1).expect(t, "register, read-invalidate 520@0!")
}

func TestWithoutThatOpcodeAFencedInvalidateFollows(t *testing.T) {
	newRig(userIWARP, true, pi.Signature{}, 1).expect(t, "register, read 512@0, fenced invalidate!")
}

func TestARegionGrantsTheLeastAccess(t *testing.T) {
	for want, r := range map[verbs.Access]*rig{
		0:                                    newRig(iWARP, false, onWire, 1),
		verbs.LocalWrite:                     newRig(infiniBand, true, onWire, 1),
		verbs.LocalWrite | verbs.RemoteWrite: newRig(iWARP, true, onWire, 1),
	} {
		if _, err := r.run(t); err != nil || r.region.mapping.Access != want {
			t.Errorf("access %d, error %v; want %d", r.region.mapping.Access, err, want)
		}
	}
}

func TestAFetchMustFillItsRegionIfTheDeviceCanTell(t *testing.T) {
	for filled, fails := range map[int]bool{0: true, 511: true, 512: false, -1: false} {
		r := newRig(iWARP, true, pi.Signature{}, 1)
		r.region.finish = func(s *verbs.Status) { s.Filled = filled }
		if _, err := r.run(t); (err != nil) != fails {
			t.Errorf("%d bytes filled: error %v", filled, err)
		}
	}
}

func TestAMismatchEndsTheTransferAndCountsFromItsStart(t *testing.T) {
	r := newRig(iWARP, true, onWire, 9)
	r.region.finish = func(s *verbs.Status) {
		if len(r.chains) == 2 {
			s.PI.First = pi.Mismatch{Block: 1, Field: pi.FieldGuard}
		}
	}
	if bad, err := r.run(t); err != nil || bad.Block != 4 || len(r.chains) != 2 {
		t.Errorf("block %d and error %v after %d turns, want block 4 after 2", bad.Block, err, len(r.chains))
	}
}

func TestRegionsFitTheDevice(t *testing.T) {
	const depth, wireLen = 100, 1 << 20
	for _, tc := range []struct{ maxLen, memory, n, regionLen int }{
		{1 << 30, 0, depth, wireLen},
		{64 << 10, 0, depth, 64 << 10},
		{1 << 30, 64 << 20, 64, wireLen},
		{1 << 30, 2 << 20, 8, 256 << 10},
		{1 << 30, 5000, 1, 4104},
		{1 << 30, 4103, 0, 0},
		{4103, 0, 0, 0},
	} {
		n, regionLen, err := Regions(verbs.Caps{MaxRegionLen: tc.maxLen, MaxRegionMemory: tc.memory}, depth, wireLen)
		if n != tc.n || regionLen != tc.regionLen || (err != nil) != (tc.n == 0) {
			t.Errorf("%+v: got %d regions of %d bytes, error %v", tc, n, regionLen, err)
		}
	}
}
