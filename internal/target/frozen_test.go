package target

import (
	"testing"

	"github.com/iserctl/iserctl/internal/target/simdisk"
)

// hangWriteIn freezes the disk under LUN 0, and returns a write that has reached it.
func (p *peer) hangWriteIn(disk *simdisk.Disk) request {
	entered := make(chan struct{}, 16)
	disk.Freeze()
	p.t.Cleanup(disk.Heal)
	disk.Before(func(string, string) error {
		entered <- struct{}{}
		return nil
	})
	write := p.write(0, 0, pattern(1, 512), 512)
	p.send(write)
	<-entered
	disk.Before(nil)
	return write
}

func TestFrozenLUNLeavesWorkersAndBuffersToTheOthers(t *testing.T) {
	for name, tc := range map[string]struct {
		writes, size int
		ordered      bool
	}{
		"workers": {writes: 40, size: 512},
		"buffers": {writes: 10, size: 1 << 20},
		"ordered": {writes: 2, size: 512, ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			frozen := simdisk.New(1, 512)
			r := newRig(t, setup{under: frozen})
			r.disk.slow.Store(true)
			p := r.session()
			frozen.Freeze()
			defer frozen.Heal()
			data, stuck := pattern(1, tc.size), make([]request, tc.writes)
			for i := range stuck {
				if stuck[i] = p.write(0, 0, data, 512); tc.ordered {
					stuck[i].bhs[1]++
				}
			}
			p.send(stuck...)
			p.ping()
			for range 3 {
				write := p.write(0, 0, data, 512)
				write.bhs[9] = 1
				p.must(write)
			}
			frozen.Heal()
			for range stuck {
				a, _ := p.next()
				equal(t, "status", a.bhs[3], 0)
			}
		})
	}
}

func TestResetOfAFrozenLUNStopsNoOther(t *testing.T) {
	frozen := simdisk.New(1, 512)
	r := newRig(t, setup{under: frozen})
	r.disk.slow.Store(true)
	p, other := r.session(), r.other()
	p.hangWriteIn(frozen)
	reset := other.function(lunReset, 0)
	other.send(reset)
	// The attention is set just before the reset begins to wait for the write.
	eventually(t, "the reset", func() bool {
		res := p.run(p.testUnitReady())
		return res.status() != 0
	})
	for range 20 {
		write := p.write(0, 0, pattern(2, 512), 512)
		write.bhs[9] = 1
		p.must(write)
	}
	frozen.Heal()
	other.expect(0x22, reset.itt())
}
