package fault_test

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// A small write carries its data, so that it can land with no help from the initiator.
var heldSetups = []setup{
	{name: "iSER, reconnect", paths: 1},
	{name: "iSER, failover", paths: 2},
	{name: "TCP, reconnect", tcp: true, paths: 1},
	{name: "TCP, failover", tcp: true, paths: 2},
	{name: "iSER, spread", paths: 2, spread: true},
	{name: "TCP, spread", tcp: true, paths: 2, spread: true},
	{name: "iSER with PI, reconnect", piType: pi.Type1, paths: 1},
	{name: "iSER with PI, failover", piType: pi.Type2, paths: 2},
	{name: "iSER with PI, spread", piType: pi.Type3, paths: 2, spread: true},
}

// holdWrite starts a write of version 1 that gets stuck in the first relay, whose path then breaks.
func holdWrite(t *testing.T, s *site, d disk) <-chan error {
	harness.Await(t, "every path to be up", func() bool { return d.Paths()[s.paths-1].State >= lun.PathReady })
	harness.Await(t, "the I/O to be spread", func() bool { return !s.spread || d.activePaths() == s.paths })
	r := s.relays[0] // whose turn is first
	r.Hold()
	done := make(chan error, 1)
	go func() { done <- d.do(block.OpWrite, 0, stamped(0, 8, 1)) }()
	harness.Await(t, "the write to reach the relay", func() bool { return r.Held() > 8*blockSize })
	return done
}

func holds(t *testing.T, d disk, version uint32) bool {
	got := make([]byte, 8*blockSize)
	check(t, d.do(block.OpRead, 0, got))
	return bytes.Equal(got, stamped(0, 8, version))
}

func TestHeldWriteNeverOverwritesANewerOne(t *testing.T) {
	for _, setup := range heldSetups {
		t.Run(setup.name, func(t *testing.T) {
			s := newSite(t, setup)
			d := open(t, s.config())
			old, r := holdWrite(t, s, d), s.relays[0]
			r.SetBroken(s.paths > 1)
			r.Strand()
			check(t, <-old)
			check(t, d.do(block.OpWrite, 0, stamped(0, 8, 2)))
			if r.Release(); !holds(t, d, 2) {
				t.Error("the old write landed on the new one")
			}
			if portal := s.relays[s.paths-1].Addr(); d.Info().Portal != portal {
				t.Errorf("the I/O goes through %s, want %s", d.Info().Portal, portal)
			}
		})
	}
}

// This is the control: it shows that the test above could fail.
func TestHeldWriteLandsIfNothingFencesIt(t *testing.T) {
	for _, setup := range heldSetups {
		t.Run(setup.name, func(t *testing.T) {
			s := newSite(t, setup)
			d := open(t, s.config())
			old := holdWrite(t, s, d)
			d.abandon()
			if <-old == nil {
				t.Fatal("the held write succeeded")
			}
			other := s.stranger(t)
			check(t, other.do(block.OpWrite, 0, stamped(0, 8, 2)))
			s.relays[0].Release()
			harness.Await(t, "the old write to land", func() bool { return holds(t, other, 1) })
		})
	}
}
