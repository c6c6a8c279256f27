package fault_test

import (
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/relay"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// machine is a target on a simulated disk, with two relays in front of each transport.
type machine struct {
	disk      *simdisk.Disk
	piType    pi.Type
	unit      *store.LUN
	target    *target.Target
	iser, tcp []*relay.Relay
}

func newMachine(t *testing.T, seed uint64, piType pi.Type) *machine {
	m := &machine{disk: simdisk.New(seed, blockSize), piType: piType}
	t.Cleanup(m.stop)
	for range 2 {
		m.iser, m.tcp = append(m.iser, relay.Start(t, "")), append(m.tcp, relay.Start(t, ""))
	}
	m.start(t)
	return m
}

func (m *machine) relays() []*relay.Relay { return slices.Concat(m.iser, m.tcp) }

func (m *machine) start(t *testing.T) {
	var err error
	m.unit, err = store.Open("disk.img", store.Options{FS: m.disk.Process(), Size: diskSize, PIType: &m.piType, RegionSize: 256 << 10})
	check(t, err)
	m.target, err = target.Start(target.Config{
		Name: targetName, LUNs: []*store.LUN{m.unit}, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", TCPListen: "127.0.0.1:0",
	})
	check(t, err)
	for i := range m.iser {
		m.iser[i].SetTarget(m.target.Addr().String())
		m.tcp[i].SetTarget(m.target.TCPAddr().String())
	}
	m.setBroken(false)
}

// stop ends a target that may be dead already, and so can report anything.
func (m *machine) stop() {
	if m.target != nil {
		_ = m.target.Close()
	}
	if m.unit != nil {
		_ = m.unit.Close()
	}
	m.target, m.unit = nil, nil
}

func (m *machine) setBroken(broken bool) {
	for _, r := range m.relays() {
		r.SetBroken(broken)
	}
}

// restart ends the target by a fault of its disk, and starts another.
func (m *machine) restart(t *testing.T, fault func()) {
	m.setBroken(true) // a dead target says nothing more
	for _, r := range m.relays() {
		r.Cut()
	}
	fault()
	m.stop()
	m.start(t)
}

func (c tally) addDisk(f simdisk.Faults) {
	for kind, n := range map[string]int{
		"power losses": f.PowerLosses, "kills of the target": f.Kills,
		"unsynced pages dropped": f.Dropped, "unsynced pages torn": f.Torn, "unsynced pages reordered": f.Reordered,
		"calls without space": f.NoSpace, "failed writes": f.WriteErrors, "failed syncs": f.SyncErrors,
	} {
		c["disk: "+kind] += n
	}
}
