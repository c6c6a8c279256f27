package store

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// refuseTuples fills the disk between a write's data and its tuples.
func (s *sim) refuseTuples() {
	s.Before(func(call, path string) error {
		if call == "write" && path == simImage+tuplesSuffix {
			s.Fill(0, true)
			s.Before(nil)
		}
		return nil
	})
}

func TestBlocksWhoseTuplesFoundNoRoomStayGood(t *testing.T) {
	for name, then := range map[string]func(*sim){
		"nothing":                 func(*sim) {},
		"other writes":            func(s *sim) { _ = s.Write(300, make([]byte, 512), ones(8)) },
		"a kill":                  func(s *sim) { s.Kill(); s.restart() },
		"a stop":                  func(s *sim) { s.restart() },
		"a rest and a power loss": func(s *sim) { check(t, s.Sync()); rest(); s.PowerLoss(); s.restart() },
	} {
		bubble(t, func(s *sim) {
			mustWrite(t, s.LUN, 0, 128, 1)
			check(t, s.Sync())
			s.refuseTuples()
			w := randomRun(s.LUN, 0, 128, 2)
			if err := s.Write(0, w.data, w.tuples); !errors.Is(err, unix.ENOSPC) {
				t.Fatalf("Write: %v", err)
			}
			then(s)
			for _, when := range []string{"while full", "once there is room"} {
				r := emptyRun(s.LUN, 100)
				if s.TryRead(20, r.data, r.tuples) != nil {
					r = mustRead(t, s.LUN, 20, 100)
				}
				if result := pi.Verify(s.params(20), r.data, r.tuples); result.Verified != 100 {
					t.Errorf("after %s, %s: %+v", name, when, result)
				}
				s.Heal()
				s.restart()
			}
		})
	}
}

func TestLUNStartsOnAFullDiskAndADiscardMakesRoom(t *testing.T) {
	forget := func(s *sim) { // the files as a release without the dirty map leaves them
		check(t, s.Close())
		check(t, errors.Join(s.Process().Remove(simImage+dirtySuffix), s.Process().Remove(simImage+servingSuffix)))
	}
	for name, end := range map[string]func(*sim){
		"a stop": func(s *sim) { check(t, s.Close()) }, "a kill": func(s *sim) { s.Kill() },
		"a power loss": func(s *sim) { s.PowerLoss() }, "an upgrade": forget,
	} {
		for _, copyOnWrite := range []bool{false, true} {
			bubble(t, func(s *sim) {
				mustWrite(t, s.LUN, 0, 512, 1)
				kept := mustWrite(t, s.LUN, mib, 1, 2)
				check(t, s.Sync())
				end(s)
				s.Fill(0, copyOnWrite)
				s.restart()
				if hampered := copyOnWrite || name == "an upgrade"; s.logged("until there is room") != hampered {
					t.Errorf("after %s the log is %q", name, s.log)
				}
				if err := s.Write(2*mib, kept.data, kept.tuples); !errors.Is(err, unix.ENOSPC) {
					t.Errorf("after %s, a write: %v", name, err)
				}
				check(t, s.Unmap(0, 512))
				mustWrite(t, s.LUN, 2*mib, 1, 3)
				s.PowerLoss()
				s.restart()
				if !s.good(0) || !s.good(2*mib) || !mustRead(t, s.LUN, mib, 1).equal(kept) {
					t.Errorf("after %s a block is bad", name)
				}
			})
		}
	}
}

// The first steps of the discard free nothing.
func TestDiscardGoesOnUntilItHasMadeRoomForItsTuples(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, 3*mib, 256, 1)
		check(t, s.Sync())
		s.Fill(0, true)
		check(t, s.Unmap(0, 4*mib))
		s.Kill()
		if s.restart(); !mustRead(t, s.LUN, 3*mib, 256).equal(unwritten(s.LUN, 256)) {
			t.Error("the blocks are not as new")
		}
	})
}

// On btrfs a hole frees nothing while the rest of its extent is in use.
func TestDiscardThatFreesNothingLeavesNoBadBlock(t *testing.T) {
	for name, end := range map[string]func(*sim){"a stop": func(*sim) {}, "a kill": func(s *sim) { s.Kill() }, "a power loss": func(s *sim) { s.PowerLoss() }} {
		bubble(t, func(s *sim) {
			mustWrite(t, s.LUN, 0, 256, 1)
			check(t, s.Sync())
			s.Before(func(call, _ string) error { return map[string]error{"write": unix.ENOSPC}[call] })
			check(t, errors.Join(s.Unmap(8, 16), s.Unmap(100, 8)))
			pending := s.pending.size.Load()
			if check(t, s.Unmap(mib, 3*mib)); s.pending.size.Load() != pending {
				t.Error("blocks that were never written wait for tuples")
			}
			for range 2 {
				end(s)
				s.restart()
				if r := mustRead(t, s.LUN, 0, 256); pi.Verify(s.params(0), r.data, r.tuples).Verified != 256-24 || !s.good(8) || !s.good(107) {
					t.Errorf("after %s a block is bad", name)
				}
				s.Before(nil)
			}
			w := mustWrite(t, s.LUN, 8, 1, 2)
			for i, b := range w.data {
				s.Spoil(simImage, 8*512+int64(i), b)
			}
			if s.restart(); s.good(8) {
				t.Errorf("after %s, the entry of the discard hides later damage", name)
			}
		})
	}
}

func TestEnlargedImageStartsAtItsOldSizeOnAFullDisk(t *testing.T) {
	bubble(t, func(s *sim) {
		check(t, s.image.Truncate(8<<20))
		s.Fill(0, false)
		s.options.Size = 0
		if s.restart(); s.Blocks() != 4*mib || !s.logged("cannot grow yet") {
			t.Errorf("%d blocks; the log is %q", s.Blocks(), s.log)
		}
		s.Heal()
		if grew, err := s.Grow(); !grew || err != nil {
			t.Errorf("Grow: %v, %v", grew, err)
		}
	})
}
