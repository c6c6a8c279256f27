package target

import (
	"fmt"
	"os"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func TestTuplesThatTheTargetMadeCrossTheWire(t *testing.T) {
	p := newRig(t, setup{piType: pi.Type1}).session()
	block := make([]byte, 512)
	for i := range block {
		block[i] = byte(i)
	}
	p.must(p.write(0, 8, block, 0))
	back := make([]byte, 520)
	p.must(p.read(1, 8, back))
	equal(t, "tuple, as LIO stores it", fmt.Sprintf("%x", back[512:]), "4f10000000000008")
}

func TestAnExtendedCDBComesInAnAHS(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type2})
	p, data := r.session(), pattern(1, 1024)
	c := p.out(protected(data, 0x1234), 0, 0x7f, 0, 0, 0, 0, 0, 0, 0x18, 0, 0x0b, 1<<5, 0, 0, 0, 0, 0)
	c.ahs = []byte{0, 17, 1, 0, 0, 0, 0, 9, 0, 0, 0x12, 0x34, 0, 0, 0, 0, 0, 0, 0, 2}
	p.must(c)
	r.expectStored(9, data)
}

func TestAWriteWithABadTupleStoresNothing(t *testing.T) {
	for _, name := range []string{"iwarp", "short regions"} {
		r := newRig(t, setup{piType: pi.Type1, lessen: devices[name]})
		p := r.session()
		for off, ascq := range map[int]byte{0: 1, 519: 3} {
			wire := protected(pattern(1, 300*512), 1000)
			wire[250*520+off] ^= 1
			res := p.run(p.write(1, 1000, wire, 0))
			equal(t, "sense", res.sense(), [3]byte{0x0b, 0x10, ascq})
			equal(t, "LBA in the sense", be.Uint32(res.data[2+3:]), 1250)
			equal(t, "flags", res.bhs[1], 0x80)
		}
		r.expectUnwritten(1000, 300*512)
		r.expectLog("op=write lba=1250 field=ref_tag expected=0x04e2 actual=0x04e3")
	}
}

func TestAReadOfADamagedBlockFails(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1, lessen: devices["short regions"]})
	p, data := r.session(), pattern(1, 300*512)
	p.must(p.write(0, 0, data, 0))
	f, err := os.OpenFile(r.image, os.O_WRONLY, 0)
	check(t, err)
	_, err = f.WriteAt([]byte{data[200*512] ^ 1}, 200*512)
	check(t, err)
	check(t, f.Close())
	for protect := range byte(2) {
		res := p.run(p.read(protect, 0, make([]byte, 300*stride(protect))))
		equal(t, "sense", res.sense(), [3]byte{0x0b, 0x10, 1})
		equal(t, "LBA in the sense", be.Uint32(res.data[2+3:]), 200)
	}
	p.must(p.read(3, 0, make([]byte, 300*520)))
	r.expectLog("op=read lba=200 field=guard")
}
