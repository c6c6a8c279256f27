package target

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/verbs/iwarp"
)

// discover logs in as open-iscsi does for discovery.
func (p *peer) discover(pairs ...string) *peer {
	p.t.Helper()
	a := p.loginStep(p.loginRequest(toFullFeature, append(pairs, "InitiatorName="+p.name, "SessionType=Discovery")...))
	equal(p.t, "flags", a.bhs[1], toFullFeature)
	return p
}

const textTag = 0x7e47

func (p *peer) textRequest(flags byte, ttt uint32, data []byte) request {
	r := p.start(0x04, flags)
	r.put(16, textTag)
	r.put(20, ttt)
	r.data = data
	return r
}

func (p *peer) textStep(flags byte, ttt uint32, data []byte) answer {
	p.t.Helper()
	p.send(p.textRequest(flags, ttt, data))
	return p.expect(0x24, textTag)
}

// ask returns a reply that must fit one PDU.
func (p *peer) ask(pairs ...string) string {
	p.t.Helper()
	a := p.textStep(0x80, noTag, text(pairs...))
	equal(p.t, "flags and TTT", [2]uint32{uint32(a.bhs[1]), a.u32(20)}, [2]uint32{0x80, noTag})
	equal(p.t, "ExpCmdSN and window", [2]uint32{a.expCmdSN(), a.window()}, [2]uint32{p.cmdSN, 128})
	return string(a.data)
}

func (p *peer) expectReject(r request, reason byte) {
	p.t.Helper()
	if p.send(r); r.bhs[0]&0x40 == 0 {
		p.cmdSN--
	}
	equal(p.t, "reason", p.expect(0x3f, noTag).bhs[2], reason)
}

// targetRecord is the answer to SendTargets (RFC 7143, appendix C).
func (r *rig) targetRecord(p *peer) string {
	addr := r.Addr()
	if p.stream != nil {
		addr = r.TCPAddr()
	}
	return fmt.Sprintf("TargetName=%s\x00TargetAddress=%v,1\x00", r.name, addr)
}

func TestSendTargetsAnswersByTheKindOfSession(t *testing.T) {
	onBoth(t, setup{}, func(t *testing.T, r *rig, dial func() *peer) {
		discovery, normal := dial().discover(), dial()
		normal.login()
		const refused = "SendTargets=Reject\x00"
		for value, want := range map[string][2]string{
			"All":                       {r.targetRecord(normal), refused},
			"":                          {refused, r.targetRecord(normal)},
			strings.ToUpper(targetName): {r.targetRecord(normal), r.targetRecord(normal)},
			"iqn.other":                 {},
		} {
			equal(t, "SendTargets="+value, [2]string{discovery.ask("SendTargets=" + value), normal.ask("SendTargets=" + value)}, want)
		}
		equal(t, "logout", discovery.outcome(discovery.logout(0)), 0)
		discovery.expectClosed()
	})
}

func TestTheAddressIsTheOneThatWasReached(t *testing.T) {
	cfg := Config{Name: targetName, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", TCPListen: ":0"}
	target, err := newTarget(cfg)
	check(t, err)
	target.listenConfig.Control = func(_, _ string, c syscall.RawConn) (err error) { // any address, but only on loopback
		check(t, c.Control(func(fd uintptr) { err = syscall.BindToDevice(int(fd), "lo") }))
		return err
	}
	check(t, target.start(cfg))
	defer target.Close()
	for _, host := range []string{"127.0.0.1", "127.0.0.2"} {
		portal := fmt.Sprint(host, ":", target.TCPAddr().(*net.TCPAddr).Port)
		p := dialTCP(t, net.Dialer{}, portal).discover()
		equal(t, "address", keysOf([]byte(p.ask("SendTargets=All")))["TargetAddress"], portal+",1")
	}
}

func TestAPortalIsSpelledWithoutOurZone(t *testing.T) {
	equal(t, "portal", portalOf(&net.TCPAddr{IP: net.ParseIP("fe80::1"), Port: 3260, Zone: "eth0"}), "[fe80::1]:3260")
}

func TestADiscoverySessionTakesOnlyTextAndItsLogout(t *testing.T) {
	onBoth(t, setup{}, func(t *testing.T, r *rig, dial func() *peer) {
		p := dial().discover("TargetName=" + targetName)
		p.expectReject(p.writeCommand(0, 0, pattern(1, 512), 512), 4)
		p.expectReject(p.function(lunReset, 0), 4)
		p.expectReject(p.nop(nil), 4)
		p.expectReject(p.logout(1), 9)
		equal(t, "reply", p.ask("SendTargets=All"), r.targetRecord(p))
		r.expectUnwritten(0, 512)
	})
}

func TestUnnamedDiscoveryReplacesOnlyItsLike(t *testing.T) {
	r := newRig(t, setup{})
	normal, first, elsewhere := r.tcpSession(), r.dialTCP().discover(), r.dial().discover()
	r.dialTCP().discover()
	first.expectClosed()
	elsewhere.ask()
	normal.ping()
}

func TestTheKindOfSessionCannotChangeDuringTheLogin(t *testing.T) {
	r := newRig(t, setup{})
	for first, later := range map[string]string{"TargetName=" + targetName: "SessionType=Discovery", "SessionType=Discovery": "TargetName=" + targetName} {
		p := r.dialTCP()
		p.loginStep(p.loginRequest(toOperational, "InitiatorName=iqn.a", first))
		p.expectRefusal(p.loginRequest(toFullFeature, later), 0x0200)
	}
}

func TestALongRecordIsContinuedOnlyWhereItMustBe(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.name = strings.Repeat("n", 223) }})
	p := r.dial()
	p.loginStep(p.loginRequest(toFullFeature, "InitiatorName=iqn.a", "TargetName="+r.name, "RDMAExtensions=Yes"))
	var all string
	a := p.textStep(0x80, noTag, text("SendTargets="))
	for range 2 {
		equal(t, "flags and length", [2]int{int(a.bhs[1]), len(a.data)}, [2]int{0x40, 128})
		all += string(a.data)
		a = p.textStep(0x80, a.u32(20), nil)
	}
	equal(t, "last flags and TTT", [2]uint32{uint32(a.bhs[1]), a.u32(20)}, [2]uint32{0x80, noTag})
	equal(t, "reply", all+string(a.data), r.targetRecord(p))
	equal(t, "reply in discovery", r.dial().discover().ask("SendTargets=All"), r.targetRecord(p))
}

func TestATextRequestMayBeCutAnywhere(t *testing.T) {
	onBoth(t, setup{}, func(t *testing.T, r *rig, dial func() *peer) {
		p, ttt := dial().discover(), uint32(noTag)
		for _, part := range []string{"Send", "Targets=A"} {
			a := p.textStep(0x40, ttt, []byte(part))
			ttt = a.u32(20)
			equal(t, "an empty answer that invites more", a.bhs[1] == 0 && len(a.data) == 0 && ttt != noTag, true)
		}
		equal(t, "reply", string(p.textStep(0x80, ttt, text("ll")).data), r.targetRecord(p))
	})
}

func TestANewTextRequestDropsTheOneUnderWay(t *testing.T) {
	r := newRig(t, setup{})
	p := r.dialTCP().discover()
	old := p.textStep(0x40, noTag, []byte("X-"))
	equal(t, "reply", p.ask("SendTargets=All"), r.targetRecord(p))
	p.expectReject(p.textRequest(0x80, old.u32(20), nil), 9)
}

func TestTextChangesNothingThatTheLoginSettled(t *testing.T) {
	p := newRig(t, setup{}).tcpSession()
	equal(t, "reply", p.ask("HeaderDigest=CRC32C", "X-a=1"), "HeaderDigest=Reject\x00X-a=NotUnderstood\x00")
	p.ping()
}

func TestBadTextIsRejected(t *testing.T) {
	p := newRig(t, setup{}).dialTCP().discover("MaxRecvDataSegmentLength=512")
	p.expectReject(p.textRequest(0xc0, noTag, text("SendTargets=All")), 4)
	p.expectReject(p.textRequest(0x80, noTag, text("SendTargets")), 4)
	p.expectReject(p.textRequest(0x80, noTag, text("SendTargets=All", "SendTargets=All")), 4)

	full := p.textStep(0x40, noTag, make([]byte, 64<<10))
	p.expectReject(p.textRequest(0x80, full.u32(20), []byte{0}), 4)

	var flood []string
	for i := range 100 {
		flood = append(flood, fmt.Sprintf("X-%d=1", i))
	}
	part := p.textStep(0x80, noTag, text(flood...))
	equal(t, "flags and length", [2]int{int(part.bhs[1]), len(part.data)}, [2]int{0x40, 512})
	p.expectReject(p.textRequest(0x80, part.u32(20), text("SendTargets=All")), 4)
}
