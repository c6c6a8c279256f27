package lun_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// No array has run. A profile has what its sources say of one: the target's own code where
// that is open, and otherwise what Linux 6.12 (drivers/scsi) and multipath-tools (hwtable.c)
// expect. How long a fault lasts, and the order of the answers, are this test's choice.

// arrayProfile describes a kind of target, and the fault that it meets under load.
type arrayProfile struct {
	name  string // as docs/peers.md has it
	model string
	paths int
	// groups has the ALUA state of each controller, before and after the fault.
	groups, groupsAfter []byte
	// quirk may answer any command.
	quirk func(cdb []byte) (answer, bool)
	// greeting is the answer to each session's first command.
	greeting string
	// The first controller answers I/O with each of fault for a few seconds. Then it says
	// passive for good, or with hangUp goes away.
	fault   []string
	passive string
	hangUp  bool
}

// atMost refuses a transfer of more blocks.
func atMost(blocks uint32) func([]byte) (answer, bool) {
	return func(b []byte) (answer, bool) {
		cdb := scsi.NewCDB(b, nil)
		rw, _ := cdb.RW()
		return badField, rw.Blocks > blocks
	}
}

func without(refusal answer, ops ...byte) func([]byte) (answer, bool) {
	return func(cdb []byte) (answer, bool) { return refusal, slices.Contains(ops, cdb[0]) }
}

var (
	firstOptimized, secondOptimized = []byte{0, 1}, []byte{1, 0}
	// How scsi_dh_alua.c expects a change of owner to show.
	aluaChange = []string{"02/04/0a", "06/2a/06"}
)

var arrayProfiles = []arrayProfile{
	// scsi_dh_alua.c. These stand for the arrays of which the sources say no more than that they have ALUA.
	{name: "a change of owner", model: "ANY ARRAY", paths: 2, groups: firstOptimized, groupsAfter: secondOptimized, fault: aluaChange},
	{name: "a lost controller", model: "ANY ARRAY", paths: 2, groups: firstOptimized, groupsAfter: secondOptimized, fault: aluaChange, hangUp: true},
	{name: "a port that becomes unavailable", model: "ANY ARRAY", paths: 2, groups: firstOptimized, groupsAfter: []byte{3, 0}, fault: aluaChange, passive: "02/04/0c"},
	{name: "a port that leaves standby", model: "ANY ARRAY", paths: 2, groups: []byte{0, 2}, groupsAfter: []byte{2, 0}, fault: aluaChange},
	// hwtable.c: MULTIBUS.
	{name: "equal paths", model: "ANY ARRAY", paths: 2, hangUp: true},
	// scsi_devinfo.c: BLIST_RETRY_ASC_C1. hwtable.c: ALUA.
	{name: "ETERNUS", model: "FUJITSU ETERNUS_DXM", paths: 2, groups: firstOptimized, groupsAfter: firstOptimized, fault: []string{"0b/c1/01"}},
	// BLIST_RETRY_ITF, and every port is active.
	{name: "Symmetrix", model: "EMC SYMMETRIX", paths: 2, fault: []string{"0b/44/00"}},
	// scsi_dh_emc.c, and checkers/emc_clariion.c: only a read shows a passive path.
	{name: "VNX", model: "DGC VRAID", paths: 2, greeting: "06/29/00", passive: "02/04/03"},
	// scsi_dh_rdac.c: rdac_check_sense.
	{name: "E-series", model: "NETAPP INF-01-00", paths: 2, greeting: "06/29/00", fault: []string{"02/04/a1", "06/8b/02", "02/a1/02"}, passive: "05/94/01"},
	// BLIST_RETRY_HWERROR.
	{name: "IBM 2105", model: "IBM 2105800", paths: 1, fault: []string{"04/44/00"}},
	// scsi_dh_alua.c names it for this unit attention as it switches controllers.
	{name: "Multi-Flex", model: "Intel Multi-Flex", paths: 2, groups: firstOptimized, groupsAfter: secondOptimized, fault: []string{"06/3f/0e"}},
	// BLIST_MAX_1024.
	{name: "Synology", model: "SYNOLOGY iSCSI Storage", paths: 1, quirk: atMost(1024)},
	{name: "QNAP", model: "QNAP iSCSI Storage", paths: 1, quirk: atMost(1024)},
	// sys/cam/ctl/ctl_error.c.
	{name: "FreeBSD", model: "FREEBSD CTLDISK", paths: 1, greeting: "06/29/01", fault: []string{"status 08", "06/38/07", "02/04/0a"}},
	// scst_lib.c: scst_set_busy. scst_const.h: a retriable internal failure. scst_tg.c.
	{name: "SCST", model: "SCST_FIO disk", paths: 2, groups: []byte{0, 2}, groupsAfter: []byte{2, 0}, fault: []string{"status 28", "0b/44/00", "02/04/0a"}},
	// lib/scsi/scsi_bdev.c: older versions have no WRITE SAME, and it says NO SENSE if it cannot submit an I/O.
	{name: "SPDK", model: "INTEL Malloc disk", paths: 1, quirk: without(badOpcode, 0x41, 0x93), fault: []string{"00/00/00"}},
	{name: "jSCSI", model: "disyUKon jSCSI Target", paths: 1, quirk: likeJSCSI},
}

// likeJSCSI follows TargetFullFeaturePhase, ModeSenseStage and SupportedVpdPages.
func likeJSCSI(cdb []byte) (answer, bool) {
	switch {
	case cdb[0] == 0x1a && cdb[2] == 0x08: // no FUA, and no write cache
		return answer{Data: []byte{23, 0, 0, 0, 0x08, 18, 0x01, 23: 0}}, true
	case cdb[0] == 0x12 && cdb[1] == 1 && cdb[2] == 0x00:
		return page(0x00, 0x00, 0x83), true
	case cdb[0] == 0x12 && cdb[1] == 1: // it names the target, and not the LUN
		return page(0x83, 0x53, 0xa8, 0, 4, 'i', 'q', 'n', 0), true
	}
	return badField, !slices.Contains([]byte{0x00, 0x03, 0x04, 0x08, 0x0a, 0x12, 0x1d, 0x25, 0x28, 0x2a, 0x9e, 0xa0}, cdb[0])
}

// faultTime is how long each answer of a fault lasts.
const faultTime = 4 * time.Second

// scriptedArray plays a profile. The mutex of its device guards it.
type scriptedArray struct {
	arrayProfile
	dev     *device
	faultAt time.Time
	refused map[string]bool // the answers of the profile that I/O has got
}

func (s *scriptedArray) serve(c *iscsitest.Conn) {
	if !c.AcceptLogin() {
		return
	}
	greeting := s.greeting
	c.Run(func(r *request) bool {
		var a answer
		var own, gone bool
		s.dev.set(func() { a, own, gone = s.answer(r, c.Portal == "p1") })
		switch {
		case gone:
			return false
		case greeting != "" && r.CDB[0] != 0x12 && r.CDB[0] != 0xa0:
			c.Respond(r, says(greeting))
			greeting = ""
		case own:
			c.Respond(r, a)
		default:
			s.dev.respond(c, r)
		}
		return true
	})
}

func (s *scriptedArray) answer(r *request, first bool) (a answer, own, gone bool) {
	_, isIO := readOrWrite(r)
	cdb := scsi.NewCDB(r.CDB, nil)
	same, isSame := cdb.WriteSame()
	refusal := ""
	switch phase := int(time.Since(s.faultAt) / faultTime); {
	case s.faultAt.IsZero():
	case phase < len(s.fault):
		refusal = s.fault[phase]
	default:
		s.dev.groups, refusal, gone = s.groupsAfter, s.passive, s.hangUp && first
	}
	if first && refusal != "" && (isIO || isSame) {
		if s.refused[refusal] = true; refusal == "00/00/00" {
			return answer{Sense: scsi.Sense{HasInfo: true}}, true, gone // a zero Sense stands for none
		}
		return says(refusal), true, gone
	}
	if s.quirk != nil {
		if a, own = s.quirk(r.CDB); own {
			return a, true, gone
		}
	}
	switch {
	case r.CDB[0] == 0x12 && r.CDB[1] == 0 && s.groups != nil:
		return standardInquiry(s.model, 0x10), true, gone
	case r.CDB[0] == 0x12 && r.CDB[1] == 0:
		return standardInquiry(s.model, 0), true, gone
	case isSame && !gone:
		for i := range uint64(same.Blocks) {
			clear(s.dev.block(same.LBA + i)[:512])
		}
		return answer{}, true, false
	}
	return answer{}, false, gone
}

func TestEachKindOfArrayPassesVerifiedIO(t *testing.T) {
	manual, err := os.ReadFile("../../docs/peers.md")
	must(t, err)
	for i, profile := range arrayProfiles {
		t.Run(profile.name, func(t *testing.T) {
			if !strings.Contains(string(manual), profile.name) {
				t.Error("docs/peers.md does not list it")
			}
			synctest.Test(t, func(t *testing.T) { runArray(t, profile, uint64(i)) })
		})
	}
}

func runArray(t *testing.T, profile arrayProfile, seed uint64) {
	dev := newDevice()
	dev.piType, dev.maxBlocks, dev.blocks, dev.groups = pi.None, 0, 64<<20/512, profile.groups
	s := &scriptedArray{arrayProfile: profile, dev: dev, refused: map[string]bool{}}
	portals := []*iscsitest.Portal{{Name: "p1", Serve: s.serve}, {Name: "p2", Serve: s.serve}}
	cfg := config(portals[:profile.paths]...)
	cfg.RecoveryTimeout = 2 * time.Minute
	d, err := tryOpen(t, cfg)
	must(t, err)

	// The first request is longer than any command.
	const size, slot = 1100 * 512, 32 * 512
	source := rand.NewChaCha8([32]byte{byte(seed)})
	random, model := rand.New(source), make([]byte, size)
	_, _ = source.Read(model)
	must(t, d.write(0, model))
	dev.set(func() { s.faultAt = time.Now() })
	for range 4 * (len(profile.fault) + 1) {
		var pending []result
		for _, n := range random.Perm(size / slot)[:4] {
			part := model[n*slot:][:512*(1+random.IntN(slot/512))]
			r := block.Request{Op: block.OpWriteZeroes, Off: int64(n * slot), Size: int64(len(part)), FUA: random.IntN(4) == 0}
			if clear(part); random.IntN(4) > 0 {
				_, _ = source.Read(part)
				r.Op, r.Buf = block.OpWrite, part
			}
			pending = append(pending, d.start(r))
		}
		for _, done := range pending {
			must(t, <-done)
		}
		must(t, d.flush())
		time.Sleep(time.Second)
	}
	if got, err := d.read(0, size); err != nil || !bytes.Equal(got, model) {
		t.Errorf("wrong data, or error %v", err)
	}
	if (profile.passive != "" || profile.hangUp) && d.Paths()[1].State != lun.PathActive {
		t.Errorf("the paths are %+v", d.Paths())
	}
	must(t, d.Close(t.Context()))
	dev.set(func() {
		if len(profile.fault) > 0 && !s.refused[profile.fault[0]] {
			t.Error("no I/O met the fault")
		}
	})
}
