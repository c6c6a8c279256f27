package lun_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// rideOut is more refusals in a row than any count allows, so only a repeat by time outlasts them.
const rideOut = 20

// reactionCases is what the Disk must do, written down apart from its own table. Each
// case has words for what can be seen besides the count:
//
//	moves     a read succeeds if only one of two paths gives the answer
//	probes    the LUN is probed again
//	login     on a new session
//	polls     the other path is asked for its state at once
//	warns     there is an event for the operator
//	loses     after it the next flush of a dirty cache fails
//	unstored  as the answer to such a flush, it means lost writes
//	optional  as the answer to a discard, it is no error
var reactionCases = []struct {
	answers string // with commas between them
	model   string
	endures int // refusals in a row that a read survives
	seen    string
	kind    error
}{
	// This comes before any move, after which a new login would return to the first path.
	{answers: "06/28/00, 06/3f/03", endures: rideOut, seen: "probes login"},

	{answers: "status 08, status 28", endures: rideOut, seen: "moves"},
	{answers: "status 18", kind: block.ErrReservation},
	{answers: "status 30", seen: "moves"},
	{answers: "status 40, status 02, status 7e, response 01", endures: 5, seen: "moves"},

	{answers: "deferred 01/17/01", endures: rideOut},
	{answers: "deferred 03/0c/00, deferred 02/04/0b", endures: rideOut, seen: "loses"},
	{answers: "06/29/01", endures: rideOut, seen: "moves probes polls loses"},
	{answers: "06/29/00, 06/29/04", endures: rideOut, seen: "moves probes polls"},
	{answers: "06/2a/01, 06/2a/09, 06/3f/0e", endures: rideOut, seen: "moves probes"},
	{answers: "06/2a/06, 06/2a/07, 06/04/0a, 02/04/0a", endures: rideOut, seen: "moves polls"},
	{answers: "06/38/07", endures: rideOut, seen: "moves warns"},
	{answers: "06/8b/02, 06/3f/01, 06/2a/03, 06/2a/05", endures: rideOut, seen: "moves"},

	{answers: "0b/10/01, 05/10/03, 0b/10/05", kind: block.ErrProtection},
	{answers: "07/27/07", kind: block.ErrNoSpace},
	{answers: "07/27/00, 05/27/00", kind: block.ErrReadOnly},
	{answers: "02/04/01, 02/04/07, 02/04/14, 05/55/03", endures: rideOut, seen: "moves"},
	{answers: "02/04/00, 02/04/04, 02/04/05, 02/04/06, 02/04/08, 02/04/09", endures: rideOut, seen: "moves"},
	{answers: "02/04/11, 02/04/1a, 02/04/1b, 02/04/1d, 02/04/a1, 02/a1/02", endures: rideOut, seen: "moves"},
	{answers: "02/04/0b, 02/04/0c, 05/25/00, 02/04/02, 02/04/03, 02/04/81, 02/3a/00", endures: rideOut, seen: "moves probes login"},
	{answers: "02/08/00", endures: 5, seen: "moves unstored"},
	{answers: "02/08/01, 02/4b/00", endures: 5, seen: "moves"},

	{answers: "03/11/00, 03/13/00, 03/14/01", seen: "unstored", kind: block.ErrMedium},
	{answers: "03/0c/02", endures: 5, seen: "moves unstored", kind: block.ErrMedium},
	{answers: "04/44/00", model: "IBM 2105800", endures: rideOut, seen: "moves unstored"},
	{answers: "04/44/00", seen: "unstored"},

	{answers: "05/94/01, 05/25/01", seen: "moves", kind: block.ErrTransport},
	{answers: "05/20/00, 05/24/00, 05/20/02, 05/21/00, 05/22/00, 05/24/01, 05/26/00", seen: "optional"},
	{answers: "05/4e/00", seen: "moves optional"},

	{answers: "0b/44/00, 0b/c1/01, 0b/44/71, 0b/c1/02, 0b/4b/83", endures: rideOut, seen: "moves"},
	{answers: "0b/47/05, 0b/00/00", endures: 5, seen: "moves"},
	{answers: "00/00/16", endures: rideOut, seen: "moves"},
	{answers: "07/00/00, 08/00/05, 0a/0d/02, 0d/00/02, 0e/1d/00"},
	{answers: "09/80/00", seen: "moves"},
}

// spelled returns an answer as the table spells it, and the error that it becomes.
func spelled(text string) (answer, error) {
	var key, asc, ascq uint8
	if _, err := fmt.Sscanf(text, "status %x", &key); err == nil {
		return answer{Status: scsi.Status(key)}, iscsi.StatusError(key)
	}
	if _, err := fmt.Sscanf(text, "response %x", &key); err == nil {
		return answer{Response: key}, iscsi.ResponseError(key)
	}
	text, deferred := strings.CutPrefix(text, "deferred ")
	if _, err := fmt.Sscanf(text, "%x/%x/%x", &key, &asc, &ascq); err != nil {
		panic(err)
	}
	sense := scsi.Sense{Key: scsi.SenseKey(key), Code: scsi.Code(asc)<<8 | scsi.Code(ascq), Deferred: deferred}
	return answer{Sense: sense}, sense
}

func says(text string) answer {
	a, _ := spelled(text)
	return a
}

// refuseNext gives the next n commands with one of these opcodes the same answer.
func (d *device) refuseNext(n int, a answer, ops ...byte) {
	d.set(func() {
		d.intercept = func(r *request) (answer, bool) {
			if n == 0 || !slices.Contains(ops, r.CDB[0]) {
				return a, false
			}
			n--
			return a, true
		}
	})
}

// named makes a thin device without PI that has this vendor and product for its first probe.
func named(model string) *device {
	dev := thinDevice()
	if dev.piType = pi.None; model != "" {
		dev.script(0x12, standardInquiry(model, 0))
	}
	return dev
}

func standardInquiry(model string, byte5 byte) answer {
	vendor, product, _ := strings.Cut(model, " ")
	return answer{Data: fmt.Appendf([]byte{0, 0, 5, 2, 31, byte5, 0, 2}, "%-8s%-16s0001", vendor, product)}
}

func TestEveryReactionHasACaseAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/sense.md")
	must(t, err)
	tested := map[string]bool{}
	for _, tc := range reactionCases {
		for text := range strings.SplitSeq(tc.answers, ", ") {
			_, err := spelled(text)
			tested[lun.ReactionKey(tc.model, err)] = true
		}
	}
	for _, key := range lun.ReactionKeys() {
		if !tested[key] {
			t.Errorf("no case comes to %q, or an earlier row hides it", key)
		}
		if pattern, _, _ := strings.Cut(key, " on "); !strings.Contains(string(manual), "`"+pattern+"`") {
			t.Errorf("docs/sense.md lacks %q", pattern)
		}
	}
}

// reactionRig is a LUN with one path, and one with two. The cases share them, since each Disk costs an arena.
type reactionRig struct {
	dev      *device
	one, two *disk
	ports    [2]*device
}

func newReactionRig(t *testing.T, model string) *reactionRig {
	r := &reactionRig{dev: named(model), ports: [2]*device{named(model), named(model)}}
	r.one = newFabric(r.dev, "1").open(t)
	f := newFabric(r.ports[0], "1", "2")
	f.ports[1].dev = r.ports[1]
	r.two = f.open(t)
	for _, d := range []*disk{r.one, r.two} { // from now on 05/24/00 is not about the CDB's length
		_, err := d.read(0, 512)
		must(t, err)
	}
	return r
}

func (r *reactionRig) readAfter(refusals int, a answer) error {
	r.dev.refuseNext(refusals, a, 0x88)
	defer r.dev.refuseNext(0, a)
	_, err := r.one.read(0, 512)
	return err
}

// activeAndOther lets the two paths settle, and empties the log of the idle one.
func (r *reactionRig) activeAndOther() (active, other *device) {
	time.Sleep(time.Second)
	synctest.Wait()
	i := slices.IndexFunc(r.two.Paths(), func(p lun.Path) bool { return p.State == lun.PathActive })
	r.ports[1-i].commands()
	return r.ports[i], r.ports[1-i]
}

// observe returns the words of reactionCases that hold for a.
func (r *reactionRig) observe(t *testing.T, a answer) string {
	here, there := r.activeAndOther()
	here.refuseNext(1, a, 0x88)
	done := r.two.start(block.Request{Buf: ramp(512)})
	synctest.Wait() // no time passes, so no watcher polls by itself
	polls := len(there.commands()) > 0
	<-done

	here, there = r.activeAndOther()
	here.refuseNext(rideOut+5, a, 0x88)
	_, err := r.two.read(0, 512)
	moves := err == nil && slices.Contains(opcodes(there.commands()), 0x88)
	here.refuseNext(0, a)

	must(t, r.one.write(0, ramp(512)))
	r.one.sawEvent(0, "")
	r.dev.commands()
	logins := r.one.Stats().Reconnects
	_ = r.readAfter(1, a)
	probes, login := slices.Contains(opcodes(r.dev.commands()), 0x12), r.one.Stats().Reconnects > logins
	warns, loses := r.one.sawEvent(lun.EventSpaceLow, ""), r.one.flush() != nil

	must(t, r.one.write(0, ramp(512)))
	r.dev.refuseNext(1, a, 0x35)
	unstored := errors.Is(r.one.flush(), block.ErrWritesLost) && !loses
	must(t, r.one.flush())

	r.dev.refuseNext(1, a, 0x42)
	optional := block.Do(r.one, block.Request{Op: block.OpTrim, Size: 512}) == nil && r.readAfter(1, a) != nil
	_ = r.one.flush() // which takes any loss

	var words []string
	for _, w := range []struct {
		word string
		is   bool
	}{
		{"moves", moves}, {"probes", probes}, {"login", login}, {"polls", polls && !login},
		{"warns", warns}, {"loses", loses}, {"unstored", unstored}, {"optional", optional},
	} {
		if w.is {
			words = append(words, w.word)
		}
	}
	return strings.Join(words, " ")
}

func TestReactionToEachAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rigs := map[string]*reactionRig{}
		for _, tc := range reactionCases {
			if rigs[tc.model] == nil {
				rigs[tc.model] = newReactionRig(t, tc.model)
			}
			rig := rigs[tc.model]
			for text := range strings.SplitSeq(tc.answers, ", ") {
				a, cause := spelled(text)
				if err := rig.readAfter(tc.endures, a); err != nil {
					t.Errorf("%s, %d times: %v", text, tc.endures, err)
				}
				if tc.endures < rideOut {
					wantFailure(t, rig.readAfter(tc.endures+1, a), cause, tc.kind)
				}
				if got := rig.observe(t, a); got != tc.seen {
					t.Errorf("%s: saw %q, want %q", text, got, tc.seen)
				}
			}
		}
	})
}

func wantFailure(t *testing.T, err, cause, want error) {
	t.Helper()
	if !errors.Is(err, cause) && !errors.As(err, new(*lun.PIError)) {
		t.Errorf("%v: the error is %v", cause, err)
	}
	for _, kind := range []error{block.ErrReadOnly, block.ErrNoSpace, block.ErrProtection, block.ErrReservation, block.ErrMedium, block.ErrTransport} {
		if errors.Is(err, kind) != errors.Is(kind, want) {
			t.Errorf("%v: errors.Is(%v, %v) is %t", cause, err, kind, errors.Is(err, kind))
		}
	}
}

func TestRetryingEndsAfterThreeMinutesWithTheLastSense(t *testing.T) {
	for name, tc := range map[string]struct {
		op   block.Op
		each time.Duration // that the target takes to refuse
	}{
		"a write":                         {block.OpWrite, 0},
		"slow refusals":                   {block.OpWrite, 4 * time.Second},
		"a zeroing, with its plain write": {block.OpWriteZeroes, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			d, start := open(t, dev), time.Now()
			dev.intercept = func(r *request) (answer, bool) {
				if time.Sleep(tc.each); time.Since(start) < time.Minute {
					return says("status 08"), true
				}
				return says("02/04/05"), true
			}
			r := block.Request{Op: tc.op, Size: 512}
			if tc.op == block.OpWrite {
				r.Buf = ramp(512)
			}
			err := block.Do(d, r)
			if took := time.Since(start); took < 3*time.Minute || took > 3*time.Minute+2*tc.each || !strings.Contains(fmt.Sprint(err), "the LUN is being rebuilt") {
				t.Errorf("%s: after %v, error %v", name, took, err)
			}
		})
	}
}

func TestOutageDoesNotUseUpTheTimeForRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t, func(c *lun.Config) { c.RecoveryTimeout = time.Hour })
		dev.refuseNext(rideOut, notYet, 0x88)
		done := d.start(block.Request{Buf: ramp(512)})
		time.Sleep(1500 * time.Millisecond)
		f.ports[0].setDown(true)
		time.Sleep(200 * time.Second)
		f.ports[0].setDown(false)
		must(t, <-done)
	})
}

func TestLaterMovesToAPathThatBecomesReadyMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := newDevice()
		f := newFabric(busy, "1", "2")
		f.ports[1].dev = newDevice()
		d := f.open(t)
		f.ports[1].setDown(true)
		busy.refuseNext(-1, says("status 08"), 0x88)
		done := d.start(block.Request{Buf: ramp(512)})
		time.Sleep(20 * time.Second)
		f.ports[1].setDown(false)
		must(t, <-done)
	})
}

func TestSecondPathDoesNotShortenTheWaitForALUNThatSaysLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := newFabric(dev, "1", "2").open(t, func(c *lun.Config) { c.RecoveryTimeout = time.Second })
		start := time.Now()
		dev.set(func() {
			dev.intercept = func(*request) (answer, bool) { return says("status 08"), time.Since(start) < time.Minute }
		})
		must(t, d.write(0, ramp(512)))
	})
}

func TestStoppedLUNIsStartedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, stopped := newDevice(), true
		d := newFabric(dev, "1").open(t)
		dev.set(func() {
			dev.intercept = func(r *request) (answer, bool) {
				if r.CDB[0] == 0x1b {
					stopped = r.CDB[4]&1 == 0
					return answer{}, true
				}
				return says("02/04/02"), stopped && r.CDB[0] != 0x12 && r.CDB[0] != 0xa0
			}
		})
		must(t, d.write(0, ramp(512)))
	})
}

func TestDoRepeatsNoCommandThatMayBeHalfDone(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	for _, text := range []string{"00/00/1d", "03/0c/00", "02/08/00"} {
		a, want := spelled(text)
		dev.script(0x00, a)
		if err := d.Do(t.Context(), &iscsi.Task{CDB: scsi.TestUnitReady()}); !errors.Is(err, want) {
			t.Errorf("%s: error %v", text, err)
		}
	}
}

// A second COMPARE AND WRITE would find the data of the first, and report a miscompare.
func TestDoRepeatsACommandThatWasCutShortOnlyIfThatIsHarmless(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const compareAndWrite = 0x89
		dev := named("")
		d := open(t, dev)
		for _, text := range []string{"response 01", "status 02", "status 40", "02/08/01", "0b/4b/00", "0b/80/00"} {
			a, want := spelled(text)
			for op, want := range map[byte]error{compareAndWrite: want, 0x8a: nil} {
				dev.script(op, a, answer{})
				cdb := scsi.NewCDB([]byte{op, 13: 1, 15: 0}, nil)
				if err := d.Do(t.Context(), &iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Write: true, Data: ramp(512)}}); !errors.Is(err, want) {
					t.Errorf("%s to opcode %#x: error %v", text, op, err)
				}
			}
		}
	})
}

func TestLoginThatTimesOutTellsTheLastSense(t *testing.T) {
	rebuilding := says("02/04/05")
	for name, answers := range map[string][]answer{
		"in a pause": slices.Repeat([]answer{rebuilding}, 100),
		"in a try":   {rebuilding, unanswered},
	} {
		synctest.Test(t, func(t *testing.T) {
			dev, start := newDevice(), time.Now()
			dev.script(0x00, answers...)
			_, err := tryOpen(t, config(&iscsitest.Portal{Serve: dev.serve}))
			if took := time.Since(start); took != 15*time.Second || !strings.Contains(fmt.Sprint(err), "the LUN is being rebuilt") {
				t.Errorf("%s: after %v, error %v", name, took, err)
			}
		})
	}
}

func TestLoginFailsAtAStoppedLUNThatCannotBeStarted(t *testing.T) {
	dev := newDevice() // which has no START STOP UNIT
	dev.refuseNext(-1, says("02/04/02"), 0x00, 0x88)
	if err := openErr(t, dev, 0, lun.PIAuto); !strings.Contains(fmt.Sprint(err), "the LUN is stopped") {
		t.Errorf("Open() error = %v", err)
	}
}

func TestLookingUpAnAnswerAllocatesNothing(t *testing.T) {
	for _, text := range []string{"status 28", "response 01", "0b/c1/01", "deferred 03/0c/00"} {
		_, err := spelled(text)
		if n := testing.AllocsPerRun(10, func() { lun.LookUp(err) }); n != 0 {
			t.Errorf("%s: %v allocations", text, n)
		}
	}
}

func TestAttentionOfAPreemptHasTheKeyChecked(t *testing.T) {
	for _, code := range []scsi.Code{0x2a03, 0x2a05} {
		onSharedLUN(t, func(t *testing.T, s *sharedLUN) {
			d := s.open(t, onePath, oneQueue)
			d.hold(t, 5)
			s.set(func() {
				s.fence()
				s.attention["p1/0"] = code
			})
			_, err := d.read(0, 512) // which type 5 allows
			if !d.sawEvent(lun.EventKeyLost, "") || err != nil {
				t.Errorf("after %04x no event told of the key, or error %v", code, err)
			}
		})
	}
}

func TestLoginGoesOnHoweverTheTargetDeclinesReservations(t *testing.T) {
	for _, text := range []string{"00/00/16", "02/08/00", "03/0c/00"} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			dev.refuseNext(-1, says(text), 0x5e)
			cfg := newFabric(dev, "1").config()
			cfg.Queues = 2
			if _, err := tryOpen(t, cfg); err != nil || !slices.Contains(opcodes(dev.commands()), 0x5e) {
				t.Errorf("%s: the login did not ask, or error %v", text, err)
			}
		})
	}
}
