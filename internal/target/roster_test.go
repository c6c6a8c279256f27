package target

import (
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
)

var (
	secretOf  = map[string]string{"alice": aliceSecret, "bob": bobSecret}
	noSuchLUN = [3]byte{0x05, 0x25, 0x00}
)

// permit serves LUNs 0 and 1 to those users.
func (r *rig) permit(secrets chap.File, first, second []string) {
	r.t.Helper()
	_, err := r.Reconfigure([]device.Export{{LUN: r.luns[0], Users: first}, {Number: 1, LUN: r.luns[1], Users: second}}, secrets)
	check(r.t, err)
}

// as logs p in, and takes the first unit attention of each LUN.
func (p *peer) as(user string) *peer {
	p.t.Helper()
	p.pass(p.challenged("5").proof(user, secretOf[user]))
	p.senseOf(0)
	p.senseOf(1)
	return p
}

func (p *peer) senseOf(lun byte) [3]byte {
	c := p.testUnitReady()
	c.bhs[9] = lun
	res := p.run(c)
	return res.sense()
}

func TestNoFunctionReachesTheLUNOfAnotherUser(t *testing.T) {
	onBoth(t, oneWay, func(t *testing.T, r *rig, dial func() *peer) {
		r.permit(oneWay.chap, []string{"alice"}, []string{"bob"})
		a, b := dial().as("alice"), dial().as("bob")
		equal(t, "another user's LUN", b.senseOf(0), noSuchLUN)
		for function := range byte(9) {
			equal(t, fmt.Sprint("function ", function), b.outcome(b.function(function, 0)), b.outcome(b.function(function, 7)))
		}
		equal(t, "its own reset", b.outcome(b.function(lunReset, 1)), 0)
		equal(t, "what the owner notices", a.senseOf(0), [3]byte{})
	})
}

func TestAHostComesBackUnderANewUserOnceItsOldWritesHaveLanded(t *testing.T) {
	for name, secrets := range map[string]chap.File{
		"beside the old one": oneWay.chap,
		"in its place":       {Users: []chap.Credentials{{User: "bob", Secret: chap.NewSecret(bobSecret)}}},
	} {
		t.Run(name, func(t *testing.T) {
			frozen := simdisk.New(1, 512)
			r := newRig(t, setup{under: frozen, chap: oneWay.chap})
			r.disk.slow.Store(true)
			crashed := r.dial().as("alice")
			crashed.hangWriteIn(frozen)
			r.permit(secrets, nil, nil)

			// A login that gives up leaves the wait to the next.
			var back *peer
			for _, givesUp := range []bool{true, false} {
				back = r.dial()
				back.loginStep(back.loginRequest(toOperational, back.challenged("5").proof("bob", bobSecret)...))
				r.spy.take()
				back.send(back.loginRequest(toFullFeature, "RDMAExtensions=Yes"))
				r.dial().challenged("5") // time for a wrong answer to be sent
				equal(t, "login responses while the old write runs", r.spy.posted(0x23), 2)
				if givesUp {
					back.drop()
				}
			}
			crashed.expectClosed()
			frozen.Heal()
			a := back.expect(0x23, loginTag)
			equal(t, "status", a.loginStatus(), 0)
			equal(t, "writes done", r.disk.done.Load(), 1)
		})
	}
}

func TestAUserCannotEndASessionThatReachesMoreLUNs(t *testing.T) {
	r := newRig(t, oneWay)
	r.permit(oneWay.chap, nil, []string{"alice"})
	a, b := r.dial().as("alice"), r.dial()
	b.loginStep(b.loginRequest(toOperational, b.challenged("5").proof("bob", bobSecret)...))
	b.expectRefusal(b.loginRequest(toFullFeature, "RDMAExtensions=Yes"), 0x0202)
	r.expectLog(`has the name and ISID of a session of the CHAP user "alice"`)
	a.ping()

	// Users with no LUN in common cannot even lock each other out.
	r.permit(oneWay.chap, []string{"alice"}, []string{"bob"})
	b = r.dial().as("bob")
	a.ping()
	r.dial().as("alice")
	a.expectClosed()
	b.ping()
}

func TestASessionEndsWithItsUserAndOutlivesItsSecret(t *testing.T) {
	r := newRig(t, oneWay)
	a, b, late := r.dial().as("alice"), r.dialTCP(), r.dial()
	b.isid, late.isid = 7, 8
	b.as("bob")
	late.loginStep(late.loginRequest(toOperational, late.challenged("5").proof("bob", bobSecret)...))
	r.permit(chap.File{Users: []chap.Credentials{{User: "alice", Secret: chap.NewSecret("a-newer-secret")}}}, nil, nil)
	b.expectClosed()
	late.expectRefusal(late.loginRequest(toFullFeature, "RDMAExtensions=Yes"), 0x0202)
	a.ping()

	p := r.dial()
	p.expectRefusal(p.loginRequest(toOperational, p.challenged("5").proof("alice", aliceSecret)...), 0x0201)
	p = r.dial()
	p.pass(p.challenged("5").proof("alice", "a-newer-secret"))
}

func TestTurningCHAPOnEndsTheSessionsWithoutAUser(t *testing.T) {
	r := newRig(t, setup{})
	p := r.session()
	r.permit(oneWay.chap, nil, nil)
	p.expectClosed()
}

func TestRemovalWaitsForAHungLUNAndStopsNoOther(t *testing.T) {
	frozen := simdisk.New(1, 512)
	r := newRig(t, setup{under: frozen})
	r.disk.slow.Store(true)
	p := r.session()
	stuck := p.hangWriteIn(frozen)

	drain, err := r.Reconfigure([]device.Export{{Number: 1, LUN: r.luns[1]}}, chap.File{})
	check(t, err)
	drained := make(chan struct{})
	go func() {
		drain[r.luns[0]]()
		close(drained)
	}()
	equal(t, "the removed LUN", p.senseOf(0), noSuchLUN)
	equal(t, "the other LUN", p.senseOf(1), [3]byte{0x06, 0x3f, 0x0e})

	added, err := store.Open(r.image+"2", store.Options{Size: 1 << 20, PIType: new(pi.None)})
	check(t, err)
	defer added.Close()
	_, err = r.Reconfigure([]device.Export{{Number: 1, LUN: r.luns[1]}, {Number: 2, LUN: added}}, chap.File{})
	check(t, err)
	for _, lun := range []byte{2, 1} {
		for p.senseOf(lun)[0] == 0x06 {
		}
		write := p.write(0, 0, pattern(2, 512), 512)
		write.bhs[9] = lun
		p.must(write)
	}
	select {
	case <-drained:
		t.Error("the LUN was drained during its file I/O")
	default:
	}
	frozen.Heal()
	<-drained
	equal(t, "status of the write that had begun", p.expect(0x21, stuck.itt()).bhs[3], 0)
}

func TestALUNThatHungAloneLeavesMemoryToOneThatComesLater(t *testing.T) {
	frozen := simdisk.New(1, 512)
	r := newRig(t, setup{under: frozen, adjust: func(t *Target) { t.changeable = true }})
	_, err := r.Reconfigure([]device.Export{{LUN: r.luns[0]}}, chap.File{})
	check(t, err)
	r.disk.slow.Store(true)
	p, data := r.session(), pattern(1, 1<<20)
	frozen.Freeze()
	defer frozen.Heal()
	for range 10 {
		p.send(p.write(0, 0, data, 0))
	}
	p.ping()
	r.permit(chap.File{}, nil, nil)
	for p.senseOf(1)[0] == 0x06 {
	}
	write := p.write(0, 0, data, 0)
	write.bhs[9] = 1
	p.must(write)
}

func TestAChangeableTargetTakesNoImmediateDataOverISER(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.changeable = true }})
	equal(t, "ImmediateData", keysOf(r.dial().login("ImmediateData=Yes").data)["ImmediateData"], "No")
}

func TestSessionsAreListedWhileTheyLast(t *testing.T) {
	r := newRig(t, oneWay)
	a, b := r.dial().as("alice"), r.dialTCP()
	b.isid = 0xab
	b.as("bob")
	list := r.Sessions()
	if len(list) != 2 {
		t.Fatalf("got %+v", list)
	}
	equal(t, "first", [3]string{list[0].Initiator, list[0].User, list[0].Transport}, [3]string{a.name, "alice", "iser"})
	equal(t, "second", [3]string{list[1].ISID, list[1].User, list[1].Transport}, [3]string{"8000000000ab", "bob", "tcp"})
	a.drop()
	eventually(t, "the session to go", func() bool { return len(r.Sessions()) == 1 })
}

func TestRetiringFreesTheLUNsBesideAHungOneAndFailsNoCommand(t *testing.T) {
	frozen := simdisk.New(1, 512)
	r := newRig(t, setup{under: frozen})
	r.disk.slow.Store(true)
	p := r.session()
	p.hangWriteIn(frozen)
	r.Retire()[r.luns[1]]()
	p.expectClosed()
	late := r.dialTCP()
	late.send(late.wholeLogin())
	late.expectClosed()
}
