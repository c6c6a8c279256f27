package lun_test

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func readOrWrite(r *request) (scsi.RW, bool) {
	cdb := scsi.NewCDB(r.CDB[:16], r.CDB[16:])
	return cdb.RW()
}

func TestLUNThatClaimsPIButDoesNotDeliverItIsRefusedAtLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, tc := range map[string]struct {
			typ    pi.Type
			answer answer
			only10 bool
		}{
			"an invalid field":      {pi.Type1, badField, false},
			"no READ(32)":           {pi.Type2, badOpcode, false},
			"no tuple":              {pi.Type3, answer{Data: make([]byte, 512), Residual: 8}, false},
			"with 10-byte commands": {pi.Type1, badField, true},
		} {
			dev := newDevice()
			dev.piType = tc.typ
			dev.intercept = func(r *request) (answer, bool) {
				rw, _ := readOrWrite(r)
				return tc.answer, rw.Protect != 0 || tc.only10 && r.CDB[0] == 0x88
			}
			for _, mode := range []lun.PIMode{lun.PIAuto, lun.PIRequire} {
				if err := openErr(t, dev, 0, mode); !errors.Is(err, lun.ErrPIRefused) {
					t.Errorf("%s: Open() error = %v", name, err)
				}
			}
			if _, err := open(t, dev, func(c *lun.Config) { c.PI = lun.PIOff }).read(0, 512); err != nil {
				t.Errorf("%s, with PI off: %v", name, err)
			}
		}
	})
}

func TestOtherTroubleWithTheFirstBlockDoesNotFailTheLogin(t *testing.T) {
	atBlock0 := func(a answer) func(*request) (answer, bool) {
		return func(r *request) (answer, bool) {
			rw, ok := readOrWrite(r)
			return a, ok && rw.LBA == 0
		}
	}
	for name, intercept := range map[string]func(*request) (answer, bool){
		"a wrong tuple":          atBlock0(answer{Data: ramp(520)}),
		"the target's PI error":  atBlock0(says("05/10/01")),
		"a medium error":         atBlock0(says("03/11/00")),
		"a reservation conflict": atBlock0(says("status 18")),
		"standby":                atBlock0(says("02/04/0b")),
		"the other controller's": atBlock0(says("05/94/01")),
		"busy":                   atBlock0(says("status 08")),
		"every read is illegal":  atBlock0(badField),
		"no answer":              atBlock0(unanswered),
		"no unchecked reads":     func(r *request) (answer, bool) { return badField, r.CDB[0] == 0x88 && r.CDB[1]>>5 == 3 },
		"no 16-byte reads":       func(r *request) (answer, bool) { return badField, r.CDB[0] == 0x88 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := newDevice()
				dev.intercept = intercept
				d := open(t, dev)
				if synctest.Wait(); d.Stats() != (lun.Stats{}) || len(d.events) > 0 || d.Info().PIType != pi.Type1 {
					t.Errorf("%d events, PI type %d, %+v", len(d.events), d.Info().PIType, d.Stats())
				}
				_, err := d.read(512, 512)
				must(t, err)
			})
		})
	}
}

// LIO answers a login only once the commands of the session that it replaces have
// ended (iscsi_check_for_session_reinstatement). A file store also holds up the connection.
func TestSlowFirstBlockDoesNotFailTheLoginAtLIO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, readEnds := newDevice(), make(chan struct{})
		var reading atomic.Bool
		cfg := config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			if reading.Load() {
				<-readEnds
			}
			if !c.AcceptLogin() {
				return
			}
			c.Run(func(r *request) bool {
				if r.CDB[0] != 0x88 || reading.Swap(true) {
					return dev.respond(c, r)
				}
				time.Sleep(30 * time.Second)
				c.Respond(r, says("deferred 03/0c/00"))
				close(readEnds)
				return true
			})
		}})
		cfg.Session.NoPing = true
		d, err := tryOpen(t, cfg)
		<-readEnds
		must(t, err)
		must(t, d.write(512, ramp(512)))
		if err := d.flush(); !errors.Is(err, block.ErrWritesLost) {
			t.Errorf("the late answer was not heard: the flush gave %v", err)
		}
	})
}

func TestFirstBlockThatEndsTheConnectionCostsASecondLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		_, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			if c.AcceptLogin() {
				c.Run(func(r *request) bool { return r.CDB[0] != 0x88 && dev.respond(c, r) })
			}
		}}))
		must(t, err)
	})
}

func TestAttentionThatTheTrialTakesIsNotMissed(t *testing.T) {
	dev := newDevice()
	dev.intercept = func(r *request) (answer, bool) {
		grows := r.CDB[0] == 0x88 && dev.blocks < 1<<21
		if grows {
			dev.blocks = 1 << 21
		}
		return says("06/2a/09"), grows
	}
	if size := open(t, dev).Info().Size; size != 1<<21*512 {
		t.Errorf("the size is %d", size)
	}
}

func TestOnlyTheFirstLoginReadsABlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		if n := bytes.Count(opcodes(dev.commands()), []byte{0x88}); n != 1 {
			t.Errorf("the login sent %d reads", n)
		}
		f.ports[0].setDown(false)
		must(t, d.flush())
		cfg := f.config()
		cfg.Resume = new(d.Info())
		must(t, d.Close(t.Context()))
		_, err := tryOpen(t, cfg)
		if slices.Contains(opcodes(dev.commands()), 0x88) || err != nil {
			t.Errorf("a reconnect or a takeover has read, or error %v", err)
		}
	})
}

func TestGeometryTellsWhoOwnsTheTags(t *testing.T) {
	for byte5, want := range map[byte]bool{0x00: true, 0x80: false} {
		dev := newDevice()
		dev.intercept = func(r *request) (answer, bool) {
			return answer{Data: []byte{15, 0, 0, 0, 0x0a, 10, 0, 0, 0, byte5, 15: 0}}, r.CDB[0] == 0x1a && r.CDB[2] == 0x0a
		}
		if got := open(t, dev).Geometry().StorageOwnsTags; got != want {
			t.Errorf("with %#x in byte 5 of the control page, StorageOwnsTags is %t", byte5, got)
		}
	}
}

func TestLoginGoesOnWithoutTheAnswersThatADiskDoesNotNeed(t *testing.T) {
	refusals := map[string]string{"TEST UNIT READY": "05/20/00", "provisioning": "00/00/16"}
	for name, fails := range map[string]func(cdb []byte) bool{
		"TEST UNIT READY":   func(cdb []byte) bool { return cdb[0] == 0x00 },
		"MODE SENSE":        func(cdb []byte) bool { return cdb[0] == 0x1a },
		"block limits":      func(cdb []byte) bool { return cdb[0] == 0x12 && cdb[2] == 0xb0 },
		"provisioning":      func(cdb []byte) bool { return cdb[0] == 0x12 && cdb[2] == 0xb2 },
		"READ CAPACITY(16)": func(cdb []byte) bool { return cdb[0] == 0x9e },
	} {
		dev, refusal := named(""), cmp.Or(refusals[name], "04/44/00")
		dev.intercept = func(r *request) (answer, bool) {
			if r.CDB[0] == 0x12 && r.CDB[1] == 0 {
				return standardInquiry("ANY DISK", 0), true
			}
			return says(refusal), fails(r.CDB)
		}
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: dev.serve}))
		if err != nil || d.write(0, ramp(512)) != nil || !d.Info().WriteCache {
			t.Errorf("without %s: Open() error = %v", name, err)
		}
	}
}

func TestFailedReadCapacity16DoesNotCostALUNItsPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.script(0x9e, says("04/44/00"))
		if err := openErr(t, dev, 0, lun.PIAuto); err == nil {
			t.Error("Open() went on")
		}
	})
}

func TestWriteProtectionIsFoundWithoutACachingPage(t *testing.T) {
	dev := newDevice()
	dev.modeByte = 0x80
	dev.intercept = func(r *request) (answer, bool) { return badField, r.CDB[0] == 0x1a && r.CDB[2] != 0x3f }
	if !open(t, dev).Geometry().ReadOnly {
		t.Error("the disk is writable")
	}
}

func TestArraysPlaceholderIsNoDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, model := range []string{"NETAPP Universal Xport", "DGC LUNZ"} {
			if err := openErr(t, named(model), 0, lun.PIAuto); !errors.Is(err, lun.ErrNoLUN) {
				t.Errorf("%s: Open() error = %v", model, err)
			}
		}
	})
}
