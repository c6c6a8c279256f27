package target

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

const aliceSecret, bobSecret, arraySecret = "hunter2-of-alice", "hunter2-of-bob", "hunter2-of-array"

var (
	alice  = chap.Credentials{User: "alice", Secret: chap.NewSecret(aliceSecret)}
	users  = []chap.Credentials{alice, {User: "bob", Secret: chap.NewSecret(bobSecret)}}
	oneWay = setup{chap: chap.File{Users: users}}
	mutual = setup{chap: chap.File{Users: users, Target: chap.Credentials{User: "array", Secret: chap.NewSecret(arraySecret)}}}
)

var hashes = map[string]func() hash.Hash{"5": md5.New, "6": sha1.New, "7": sha256.New, "8": func() hash.Hash { return sha3.New256() }}

// challenge is the keys CHAP_A, CHAP_I and CHAP_C.
type challenge map[string]string

// response follows RFC 1994, 4.1.
func (c challenge) response(secret string) []byte {
	id, _ := strconv.Atoi(c["CHAP_I"])
	value, _ := hex.DecodeString(c["CHAP_C"][2:])
	h := hashes[c["CHAP_A"]]()
	h.Write(append(append([]byte{byte(id)}, secret...), value...))
	return h.Sum(nil)
}

func (c challenge) proof(user, secret string, more ...string) []string {
	return append([]string{"CHAP_N=" + user, fmt.Sprintf("CHAP_R=%#x", c.response(secret))}, more...)
}

// challenged runs a login up to the challenge. Like libiscsi, it asks to move on each time.
func (p *peer) challenged(algorithms string, names ...string) challenge {
	p.t.Helper()
	if names == nil {
		names = p.names()
	}
	a := p.loginStep(p.loginRequest(toOperational, append(names, "AuthMethod=None,CHAP")...))
	equal(p.t, "flags and method", fmt.Sprint(a.bhs[1], keysOf(a.data)["AuthMethod"]), "0CHAP")
	a = p.loginStep(p.loginRequest(toOperational, "CHAP_A="+algorithms))
	if a.loginStatus() != 0 || a.bhs[1] != inSecurity {
		p.t.Fatalf("the challenge has status %#04x and flags %#02x", a.loginStatus(), a.bhs[1])
	}
	return keysOf(a.data)
}

func (p *peer) expectRefusal(r request, status uint16) {
	p.t.Helper()
	a := p.loginStep(r)
	equal(p.t, "status", a.loginStatus(), status)
	equal(p.t, "flags and text", fmt.Sprint(a.bhs[1], string(a.data)), "0")
	p.expectClosed()
}

// pass sends a proof, ends the login, and returns the target's answer to the proof.
func (p *peer) pass(proof []string) string {
	p.t.Helper()
	a := p.loginStep(p.loginRequest(toOperational, proof...))
	reply := string(a.data)
	equal(p.t, "flags after the proof", a.bhs[1], toOperational)
	equal(p.t, "last flags", p.loginStep(p.loginRequest(toFullFeature, "RDMAExtensions=Yes")).bhs[1], toFullFeature)
	return reply
}

func TestCHAPProvesBothEndsWithEachAlgorithm(t *testing.T) {
	onBoth(t, mutual, func(t *testing.T, r *rig, dial func() *peer) {
		for algorithm := range hashes {
			p := dial()
			equal(t, "one-way reply", p.pass(p.challenged(algorithm).proof("bob", bobSecret)), "")
			p.ping()

			p = dial()
			p.isid++
			ours := challenge{"CHAP_A": algorithm, "CHAP_I": "200", "CHAP_C": fmt.Sprintf("%#x", pattern(1, 1024))}
			reply := p.pass(p.challenged(algorithm).proof("alice", aliceSecret, "CHAP_I=200", "CHAP_C="+ours["CHAP_C"]))
			equal(t, "mutual reply", reply, string(text(ours.proof("array", arraySecret)...)))
			p.ping()
		}
		r.expectLog(`logged in as the CHAP user "alice"`)
	})
}

func TestTheInitiatorsFirstKnownAlgorithmIsChosen(t *testing.T) {
	r := newRig(t, oneWay)
	for list, want := range map[string]string{"8,7,6,5": "8", "99,5,7": "5", "0x7": "7"} {
		equal(t, "CHAP_A for "+list, r.dialTCP().challenged(list)["CHAP_A"], want)
	}
}

func TestAProofMayBeInBase64AndAheadOfTheChangeOfStage(t *testing.T) {
	p := newRig(t, oneWay).dialTCP()
	response := base64.StdEncoding.EncodeToString(p.challenged("5").response(aliceSecret))
	equal(t, "flags", p.loginStep(p.loginRequest(inSecurity, "CHAP_R=0b"+response, "CHAP_N=alice")).bhs[1], inSecurity)
	p.pass(nil)
}

func TestAProofServesOnlyItsOwnChallenge(t *testing.T) {
	r := newRig(t, oneWay)
	first, second := r.dialTCP(), r.dialTCP()
	old, fresh := first.challenged("5"), second.challenged("5")
	equal(t, "the challenges differ", old["CHAP_C"] != fresh["CHAP_C"], true)
	equal(t, "the challenge's length", len(fresh["CHAP_C"]), 2+2*16)
	second.expectRefusal(second.loginRequest(toOperational, old.proof("alice", aliceSecret)...), 0x0201)
}

func TestBadProofsAreRefusedAlikeAndLeaveNoSecretInTheLog(t *testing.T) {
	onBoth(t, mutual, func(t *testing.T, r *rig, dial func() *peer) {
		for name, keys := range map[string]func(c challenge) []string{
			"wrong secret":      func(c challenge) []string { return c.proof("alice", "hunter2", "CHAP_I=1", "CHAP_C=0x01") },
			"another's secret":  func(c challenge) []string { return c.proof("alice", bobSecret) },
			"the target's own":  func(c challenge) []string { return c.proof("array", arraySecret) },
			"swapped fields":    func(c challenge) []string { return c.proof(aliceSecret, "alice") },
			"no user or secret": func(c challenge) []string { return c.proof("", "") },
			"short response":    func(c challenge) []string { k := c.proof("alice", aliceSecret); k[1] = k[1][:11]; return k },
			"plain secret":      func(challenge) []string { return []string{"CHAP_N=alice", "CHAP_R=" + aliceSecret} },
			"no response":       func(challenge) []string { return []string{"CHAP_N=alice"} },
			"only a challenge":  func(challenge) []string { return []string{"CHAP_I=1", "CHAP_C=0x01"} },
			"nothing":           func(challenge) []string { return nil },
			"half a challenge":  func(c challenge) []string { return c.proof("alice", aliceSecret, "CHAP_I=1") },
			"reflection": func(c challenge) []string {
				return c.proof("alice", aliceSecret, "CHAP_I=1", "CHAP_C="+strings.ToUpper(c["CHAP_C"]))
			},
		} {
			t.Log(name)
			p := dial()
			p.expectRefusal(p.loginRequest(toOperational, keys(p.challenged("7"))...), 0x0201)
		}
		check(t, r.Close())
		r.expectLog(`the wrong secret for the CHAP user "alice"`)
		r.expectLog("our own CHAP challenge")
		equal(t, "a secret or a response in the log", r.logged("hunter2") || r.logged("0x01"), false)
	})
}

func TestCHAPCannotBeSkipped(t *testing.T) {
	onBoth(t, mutual, func(t *testing.T, _ *rig, dial func() *peer) {
		for _, kind := range []string{"SessionType=Normal", "SessionType=Discovery"} {
			for _, tc := range []struct {
				flags byte
				keys  string
			}{
				{toFullFeature, "RDMAExtensions=Yes"}, {inOperational, ""}, {inOperational | loginContinuing, ""},
				{toOperational, ""}, {0x83, ""}, {toOperational, "AuthMethod=None"}, {inSecurity, "AuthMethod=SRP"},
				{inSecurity, "CHAP_A=5"}, {inSecurity, "AuthMethod=CHAP CHAP_A=1,2"},
				{toOperational, "AuthMethod=CHAP CHAP_N=alice CHAP_R=0x00"},
				{toOperational, "AuthMethod=CHAP CHAP_A=5 CHAP_I=1 CHAP_C=0x01"},
			} {
				t.Log(kind, tc)
				p := dial()
				p.expectRefusal(p.loginRequest(tc.flags, p.names(append(strings.Fields(tc.keys), kind)...)...), 0x0201)
			}
		}
		p := dial()
		p.challenged("5")
		p.expectRefusal(p.loginRequest(toFullFeature, "RDMAExtensions=Yes"), 0x0200)
		p = dial()
		p.challenged("5")
		p.expectRefusal(p.testUnitReady(), 0x020b)
	})
}

func TestMutualCHAPWithoutATargetSecretIsRefused(t *testing.T) {
	r := newRig(t, oneWay)
	p := r.dialTCP()
	p.expectRefusal(p.loginRequest(toOperational, p.challenged("5").proof("alice", aliceSecret, "CHAP_I=1", "CHAP_C=0x01")...), 0x0201)
	r.expectLog("has no target_user")
}

func TestOnlyAnAuthenticatedInitiatorLearnsWhatExists(t *testing.T) {
	r := newRig(t, oneWay)
	for secret, status := range map[string]uint16{"wrong": 0x0201, aliceSecret: 0x0203} {
		p := r.dialTCP()
		c := p.challenged("5", "InitiatorName=iqn.a", "TargetName=iqn.other")
		p.expectRefusal(p.loginRequest(toOperational, c.proof("alice", secret)...), status)
	}
	p := r.dialTCP()
	join := p.loginRequest(toOperational, p.names("AuthMethod=CHAP")...)
	join.bhs[15] = 9
	a := p.loginStep(join)
	equal(t, "status for an unknown TSIH", a.loginStatus(), 0)
}

func TestAFailedLoginEvictsNobody(t *testing.T) {
	r := newRig(t, oneWay)
	owner, stranger := r.dial(), r.dialTCP()
	owner.pass(owner.challenged("5").proof("alice", aliceSecret))
	stranger.expectRefusal(stranger.loginRequest(toOperational, stranger.challenged("5").proof("alice", "wrong")...), 0x0201)
	owner.ping()
}

func TestDiscoveryTakesCHAP(t *testing.T) {
	onBoth(t, oneWay, func(t *testing.T, _ *rig, dial func() *peer) {
		p := dial()
		p.pass(p.challenged("8", "InitiatorName=iqn.a", "SessionType=Discovery").proof("bob", bobSecret))
		equal(t, "name", keysOf([]byte(p.ask("SendTargets=All")))["TargetName"], targetName)
	})
}

func TestStartRefusesSecretsThatProtectNothing(t *testing.T) {
	for want, secrets := range map[string]chap.File{
		"must differ":           {Users: users, Target: chap.Credentials{User: "array", Secret: alice.Secret}},
		"for the initiator too": {Target: alice},
		"a user and a secret":   {Users: []chap.Credentials{{User: "alice"}}},
	} {
		_, err := Start(Config{Name: targetName, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", CHAP: secrets})
		equal(t, fmt.Sprintf("%v has %q", err, want), strings.Contains(fmt.Sprint(err), want), true)
	}
}
