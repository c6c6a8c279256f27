package target

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/iserctl/iserctl/pi"
)

func TestLoginGoesThroughBothStages(t *testing.T) {
	r := newRig(t, setup{})
	p := r.dial()
	first := p.loginStep(p.loginRequest(toOperational, p.names("SessionType=Normal", "AuthMethod=CHAP,None")...))
	want := bhs{0x23, 0x81, 7: 39, 8: 0x80, 13: 1, 18: 0x12, 0x34, 28: 0xff, 0xff, 0xff, 0xfd, 0, 0, 0, 0x7c}
	want.put(24, first.statSN())
	equal(t, "first header", first.bhs, want)
	equal(t, "first text", string(first.data), "AuthMethod=None\x00TargetPortalGroupTag=1\x00")
	equal(t, "iSER header", first.iser, [28]byte{0x10})

	last := p.loginStep(p.loginRequest(toFullFeature, "RDMAExtensions=Yes"))
	equal(t, "flags", last.bhs[1], toFullFeature)
	equal(t, "text", string(last.data), "RDMAExtensions=Yes\x00")
	equal(t, "StatSN", last.statSN(), first.statSN()+1)
	equal(t, "has a TSIH", last.tsih() != 0, true)
	pong := p.ping()
	equal(t, "StatSN after the login", pong.statSN(), first.statSN()+2)
	r.expectLog(`"iqn.2026-01.test:initiator" logged in`)
}

func TestLoginStaysInItsStageUntilTheInitiatorAsks(t *testing.T) {
	p := newRig(t, setup{}).dial()
	a := p.loginStep(p.loginRequest(inOperational, p.names("RDMAExtensions=Yes")...))
	equal(t, "flags", a.bhs[1], inOperational)
	equal(t, "TSIH", a.tsih(), 0)
	equal(t, "last flags", p.loginStep(p.loginRequest(toFullFeature)).bhs[1], toFullFeature)
}

func TestLoginCannotSkipTheOperationalStage(t *testing.T) {
	p := newRig(t, setup{}).dial()
	equal(t, "flags", p.loginStep(p.loginRequest(0x83, p.names()...)).bhs[1], toOperational)
}

func TestNamesMayBeStatedAgainAndHaveNoCase(t *testing.T) {
	p := newRig(t, setup{}).dial()
	names := []string{"InitiatorName=" + p.name, "TargetName=" + strings.ToUpper(targetName)}
	p.loginStep(p.loginRequest(toOperational, names...))
	a := p.loginStep(p.loginRequest(toFullFeature, append(names, "RDMAExtensions=Yes")...))
	equal(t, "status", a.loginStatus(), 0)
}

func TestKeysAreNegotiatedByTheirRules(t *testing.T) {
	r := newRig(t, setup{})
	for offers, answers := range map[string]string{
		"HeaderDigest=CRC32C,None DataDigest=None,CRC32C": "HeaderDigest=None DataDigest=None",
		"HeaderDigest=CRC32C":                             "HeaderDigest=Irrelevant",
		"InitialR2T=No ImmediateData=Yes":                 "InitialR2T=Yes ImmediateData=Yes",
		"ImmediateData=No":                                "ImmediateData=No",
		"DataPDUInOrder=No DataSequenceInOrder=No":        "DataPDUInOrder=Yes DataSequenceInOrder=Yes",
		"TargetRecvDataSegmentLength=262144":              "TargetRecvDataSegmentLength=8192",
		"InitiatorRecvDataSegmentLength=262144":           "InitiatorRecvDataSegmentLength=8192",
		"InitiatorRecvDataSegmentLength=0x200":            "InitiatorRecvDataSegmentLength=512",
		"FirstBurstLength=262144 MaxBurstLength=262144":   "FirstBurstLength=65536 MaxBurstLength=262144",
		"FirstBurstLength=4096 MaxBurstLength=1024":       "FirstBurstLength=1024 MaxBurstLength=1024",
		"MaxConnections=8 MaxOutstandingR2T=16":           "MaxConnections=1 MaxOutstandingR2T=1",
		"ErrorRecoveryLevel=2 iSCSIProtocolLevel=2":       "ErrorRecoveryLevel=0 iSCSIProtocolLevel=1",
		"DefaultTime2Wait=5 DefaultTime2Retain=20":        "DefaultTime2Wait=5 DefaultTime2Retain=0",
		"TaskReporting=FastAbort,RFC3720":                 "TaskReporting=RFC3720",
		"IFMarker=Yes OFMarker=No OFMarkInt=1~8":          "IFMarker=No OFMarker=No OFMarkInt=Reject",
		"MaxBurstLength=511 InitialR2T=Maybe":             "MaxBurstLength=Reject InitialR2T=Reject",
		"X-com.example.key=1 TargetAlias=x":               "X-com.example.key=NotUnderstood TargetAlias=Reject",
		"MaxRecvDataSegmentLength=512 MaxAHSLength=64 InitiatorAlias=x iSERHelloRequired=No X#NodeArchitecture=y": "",
	} {
		p := r.dial()
		got := keysOf(p.login(strings.Fields(offers)...).data)
		want := keysOf(text(strings.Fields(answers + " RDMAExtensions=Yes TargetPortalGroupTag=1")...))
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", offers, got, want)
		}
		p.drop()
	}
}

func TestKeysOfAMethodThatWasNotChosenAreIrrelevant(t *testing.T) {
	p := newRig(t, setup{}).dial()
	a := p.loginStep(p.loginRequest(inSecurity, p.names("AuthMethod=None", "CHAP_A=5")...))
	equal(t, "CHAP_A", keysOf(a.data)["CHAP_A"], "Irrelevant")
}

func TestAPILUNTurnsImmediateDataOff(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	for _, offer := range [][]string{{"ImmediateData=Yes"}, nil} {
		data := string(r.dial().login(offer...).data)
		equal(t, "answers", strings.Count(data, "ImmediateData="), 1)
		equal(t, "ImmediateData", keysOf([]byte(data))["ImmediateData"], "No")
	}
}

func TestBadLoginsGetTheirStatusAndLoseTheConnection(t *testing.T) {
	r := newRig(t, setup{})
	const me, it, rdma = "InitiatorName=iqn.a", "TargetName=" + targetName, "RDMAExtensions=Yes"
	for name, tc := range map[string]struct {
		status uint16
		flags  byte
		keys   []string
		spoil  func(*request)
	}{
		"unknown target":       {0x0203, toFullFeature, []string{me, "TargetName=iqn.b", rdma}, nil},
		"no initiator name":    {0x0207, toFullFeature, []string{it, rdma}, nil},
		"no target name":       {0x0207, toFullFeature, []string{me, rdma}, nil},
		"long name":            {0x0200, toFullFeature, []string{me + strings.Repeat("a", 219), it, rdma}, nil},
		"session type":         {0x0209, toFullFeature, []string{me, "SessionType=Boot"}, nil},
		"no iSER":              {0x0207, toFullFeature, []string{me, it}, nil},
		"iSER declined":        {0x0207, toFullFeature, []string{me, it, "RDMAExtensions=No"}, nil},
		"Hello required":       {0x0200, toFullFeature, []string{me, it, rdma, "iSERHelloRequired=Yes"}, nil},
		"only CHAP":            {0x0201, toOperational, []string{me, it, "AuthMethod=CHAP"}, nil},
		"key twice":            {0x0200, toFullFeature, []string{me, it, rdma, rdma}, nil},
		"name changed":         {0x0200, toFullFeature, []string{me, it, rdma, me + "b"}, nil},
		"key too early":        {0x0200, toOperational, []string{me, it, rdma}, nil},
		"key too late":         {0x0200, toFullFeature, []string{me, it, rdma, "AuthMethod=None"}, nil},
		"answer as offer":      {0x0200, toFullFeature, []string{me, it, rdma, "InitialR2T=Irrelevant"}, nil},
		"no equals sign":       {0x0200, toFullFeature, []string{me, it, rdma, "key"}, nil},
		"start in stage 3":     {0x0200, 0x0c, []string{me, it}, nil},
		"go to stage 2":        {0x0200, 0x86, []string{me, it, rdma}, nil},
		"go back":              {0x0200, 0x84, []string{me, it, rdma}, nil},
		"transit and continue": {0x0200, 0xc7, []string{me, it, rdma}, nil},
		"oversized request":    {0x0200, toFullFeature, []string{me, it, rdma, "X-a=" + strings.Repeat("a", 8150)}, nil},
		"version":              {0x0205, toFullFeature, []string{me, it, rdma}, func(r *request) { r.bhs[2], r.bhs[3] = 1, 1 }},
		"unknown TSIH":         {0x020a, toFullFeature, []string{me, it, rdma}, func(r *request) { r.bhs[15] = 9 }},
	} {
		t.Run(name, func(t *testing.T) {
			p := dial(t, r.Addr(), likeKernel)
			req := p.loginRequest(tc.flags, tc.keys...)
			if tc.spoil != nil {
				tc.spoil(&req)
			}
			a := p.loginStep(req)
			equal(t, "status", a.loginStatus(), tc.status)
			equal(t, "transit", a.bhs[1]&0x80, 0)
			p.expectClosed()
		})
	}
	r.expectLog(`asks for the target "iqn.b", but this is "` + targetName)
}

func TestLaterLoginRequestsMustMatchTheFirst(t *testing.T) {
	r := newRig(t, setup{})
	for name, tc := range map[string]struct {
		off    int
		value  byte
		status uint16
	}{
		"ISID": {13, 9, 0x0200}, "TSIH": {15, 9, 0x0200}, "ITT": {16, 9, 0x0200}, "CID": {21, 9, 0x0200},
		"stage": {1, toOperational, 0x0200}, "opcode": {0, 0x01, 0x020b},
	} {
		p := r.dial()
		p.loginStep(p.loginRequest(toOperational, p.names()...))
		req := p.loginRequest(toFullFeature, "RDMAExtensions=Yes")
		req.bhs[tc.off] = tc.value
		a := p.loginStep(req)
		equal(t, "status after a change of "+name, a.loginStatus(), tc.status)
		p.expectClosed()
	}
}

func TestASessionTakesNoSecondConnection(t *testing.T) {
	r := newRig(t, setup{})
	first, second := r.dial(), r.dial()
	a := first.login()
	req := second.wholeLogin()
	copy(req.bhs[14:16], a.bhs[14:])
	a = second.loginStep(req)
	equal(t, "status", a.loginStatus(), 0x0206)
	first.ping()
}

func TestACommandBeforeTheLoginEndsTheConnection(t *testing.T) {
	p := newRig(t, setup{}).dial()
	p.send(p.testUnitReady())
	p.expectClosed()
}

func TestLoginTextMayBeCutAnywhere(t *testing.T) {
	p := newRig(t, setup{}).dial()
	last := p.wholeLogin()
	for len(last.data) > 10 {
		part := p.loginRequest(inOperational | loginContinuing)
		part.data, last.data = last.data[:10], last.data[10:]
		a := p.loginStep(part)
		equal(t, "flags", a.bhs[1], inOperational)
		equal(t, "text", string(a.data), "")
	}
	equal(t, "last flags", p.loginStep(last).bhs[1], toFullFeature)
}

func TestLoginTextIsLimitedTo64KiB(t *testing.T) {
	p := newRig(t, setup{}).dial()
	part := p.loginRequest(inOperational | loginContinuing)
	part.data = make([]byte, 8192)
	for range 8 {
		a := p.loginStep(part)
		equal(t, "status within the limit", a.loginStatus(), 0)
	}
	part.data = part.data[:1]
	a := p.loginStep(part)
	equal(t, "status", a.loginStatus(), 0x0200)
}

func TestALongLoginAnswerIsContinued(t *testing.T) {
	p := newRig(t, setup{}).dial()
	var offers []string
	for i := range 500 {
		offers = append(offers, fmt.Sprintf("X-key%d=1", i))
	}
	a := p.loginStep(p.wholeLogin(offers...))
	all := a.data
	for a.bhs[1] == inOperational|loginContinuing {
		a = p.loginStep(p.loginRequest(toFullFeature))
		all = append(all, a.data...)
	}
	equal(t, "flags", a.bhs[1], toFullFeature)
	equal(t, "answers", strings.Count(string(all), "=NotUnderstood\x00"), len(offers))
	equal(t, "longer than one PDU", len(all) > 8192, true)
}

func TestLoginHasADeadline(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.loginTimeout = 50 * time.Millisecond }})
	if p, err := tryDial(t, r.Addr(), likeKernel); err == nil {
		p.expectClosed()
	}
	r.expectLog("login failed")
}

func TestTheLoginDeadlineSparesASession(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.loginTimeout = time.Second }})
	p := r.session()
	r.dial().expectClosed()
	p.ping()
}
