package iscsi_test

import (
	"bytes"
	"crypto"
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	challenge = "0x000102030405060708090a0b0c0d0e0f"
	// response is Python's hashlib.md5 over 2a, our secret and the challenge.
	response = "0xca97f746a3855795a8bc7f4f14343e1d"
)

func oneWay() iscsi.Config {
	cfg := names
	cfg.CHAP = iscsi.NewCredentials("alice", "correct-horse")
	return cfg
}

func mutual() iscsi.Config {
	cfg := oneWay()
	cfg.TargetCHAP = iscsi.NewCredentials("array", "battery-staple")
	return cfg
}

func value(r *iscsitest.Request, key string) string {
	v, _ := r.Text().Get(key)
	return v
}

// demand plays a target up to its challenge, and returns the request that follows, if any.
func demand(c *iscsitest.Conn, challenge string) *iscsitest.Request {
	c.AnswerLogin(c.Next(), pdu.Login{}, text("AuthMethod=CHAP"))
	c.AnswerLogin(c.Next(), pdu.Login{}, text("CHAP_A=5", "CHAP_I=42", "CHAP_C="+challenge))
	return c.Next()
}

// proof answers the challenge in r.
func proof(r *iscsitest.Request, user, secret string) []byte {
	var id byte
	var theirs []byte
	_, _ = fmt.Sscanf(value(r, "CHAP_I")+" "+value(r, "CHAP_C"), "%d 0x%x", &id, &theirs) // else the proof is wrong
	return text("CHAP_N="+user, fmt.Sprintf("CHAP_R=0x%x", md5.Sum(slices.Concat([]byte{id}, []byte(secret), theirs))))
}

// admit ends the security stage with data, and the operational one if the initiator goes on.
func admit(c *iscsitest.Conn, r *iscsitest.Request, data []byte) {
	c.AnswerLogin(r, transit, data)
	if r = c.Next(); r != nil {
		c.AnswerLogin(r, transit, nil)
	}
}

// The flags and keys are those of the example in RFC 7143, appendix B.
func TestCHAPFollowsTheStandardsExample(t *testing.T) {
	keys, err := loginWith(t, oneWay(), func(c *iscsitest.Conn) {
		r := c.Next()
		if r.Flags() != 0x81 || value(r, "AuthMethod") != "CHAP,None" {
			t.Errorf("the first request has flags %#x and says %q", r.Flags(), r.Data)
		}
		c.AnswerLogin(r, pdu.Login{}, text("AuthMethod=CHAP", "TargetPortalGroupTag=3"))
		if r = c.Next(); r.Flags() != 0 || !bytes.Equal(r.Data, text("CHAP_A=5")) {
			t.Errorf("the second request has flags %#x and says %q", r.Flags(), r.Data)
		}
		c.AnswerLogin(r, pdu.Login{}, text("CHAP_A=5", "CHAP_I=42", "CHAP_C="+challenge))
		if r = c.Next(); r.Flags() != 0x81 || !bytes.Equal(r.Data, text("CHAP_N=alice", "CHAP_R="+response)) {
			t.Errorf("the third request has flags %#x and says %q", r.Flags(), r.Data)
		}
		admit(c, r, nil)
	})
	if err != nil || keys.Get("AuthMethod") != "CHAP" || keys.Get("TargetPortalGroupTag") != "3" || strings.Contains(fmt.Sprint(keys), "CHAP_") {
		t.Errorf("Login() = %v, %v", keys, err)
	}
}

func TestCHAPHashesAllOfA1024ByteChallenge(t *testing.T) {
	long := make([]byte, 1024)
	for i := range long {
		long[i] = byte(i)
	}
	_, err := loginWith(t, oneWay(), func(c *iscsitest.Conn) {
		r := demand(c, fmt.Sprintf("0x%x", long))
		if got := value(r, "CHAP_R"); got != "0xee609ba83095ecc2507abaf32fb21f7f" { // from hashlib too
			t.Errorf("the response is %s", got)
		}
		admit(c, r, nil)
	})
	if err != nil {
		t.Error(err)
	}
}

func TestOneWayCHAPIsTheTargetsToWaive(t *testing.T) {
	keys, err := loginWith(t, oneWay(), func(c *iscsitest.Conn) { admit(c, c.Next(), text("AuthMethod=None")) })
	if err != nil || keys.Get("AuthMethod") != "None" {
		t.Errorf("Login() = %v, %v", keys, err)
	}
}

func TestOtherHashesAreOfferedOnlyOnceMD5IsRefused(t *testing.T) {
	for hash, want := range map[crypto.Hash]string{0: "[5 8,7,6]", crypto.SHA256: "[7]", crypto.MD5: "[5]"} {
		cfg := oneWay()
		cfg.CHAPHash = hash
		var offers []string
		_, err := loginWith(t, cfg, func(c *iscsitest.Conn) {
			c.AnswerLogin(c.Next(), pdu.Login{}, text("AuthMethod=CHAP"))
			r := c.Next()
			offers = append(offers, value(r, "CHAP_A"))
			c.AnswerLogin(r, pdu.Login{Status: pdu.LoginAuthFailed}, nil)
		})
		if fmt.Sprint(offers) != want || !errors.Is(err, iscsi.ErrNoCHAPHash) {
			t.Errorf("%v: offered %v, want %s; error %v", hash, offers, want, err)
		}
	}
}

func TestHashThatWasNotOfferedGetsNoResponse(t *testing.T) {
	cfg := oneWay()
	cfg.CHAPHash = crypto.SHA3_256
	_, err := loginWith(t, cfg, func(c *iscsitest.Conn) {
		if r := demand(c, challenge); r != nil {
			t.Errorf("the initiator answered %q", r.Data)
		}
	})
	if !errors.Is(err, iscsi.ErrNoCHAPHash) {
		t.Errorf("Login() error = %v", err)
	}
}

func TestRefusedResponseIsTheInitiatorsFailureAndFinal(t *testing.T) {
	logins := 0
	_, err := loginWith(t, mutual(), func(c *iscsitest.Conn) {
		logins++
		c.AnswerLogin(demand(c, challenge), pdu.Login{Status: pdu.LoginAuthFailed}, nil)
	})
	if !errors.Is(err, iscsi.ErrInitiatorProof) || errors.Is(err, iscsi.ErrTargetProof) || logins != 1 {
		t.Errorf("after %d logins the error is %v", logins, err)
	}
}

func TestHangingUpAtACHAPStepCountsAsRefusingIt(t *testing.T) {
	for want, serve := range map[error]func(*iscsitest.Conn){
		iscsi.ErrNoCHAPHash: func(c *iscsitest.Conn) {
			c.AnswerLogin(c.Next(), pdu.Login{}, text("AuthMethod=CHAP"))
			c.Next()
		},
		iscsi.ErrInitiatorProof: func(c *iscsitest.Conn) { demand(c, challenge) },
	} {
		if _, err := iscsi.Login(t.Context(), &iscsitest.Portal{Serve: serve}, oneWay()); !errors.Is(err, want) {
			t.Errorf("Login() error = %v, want %v", err, want)
		}
	}
}

func TestMutualCHAPTakesAProofBeforeOrWithTheTransit(t *testing.T) {
	for _, early := range []bool{false, true} {
		_, err := loginWith(t, mutual(), func(c *iscsitest.Conn) {
			r := demand(c, challenge)
			data := proof(r, "array", "battery-staple")
			if early {
				c.AnswerLogin(r, pdu.Login{}, data)
				r, data = c.Next(), nil
			}
			admit(c, r, data)
		})
		if err != nil {
			t.Error(err)
		}
	}
}

func TestMutualCHAPRefusesATargetWithoutAProof(t *testing.T) {
	atOnce := func(data []byte) func(*iscsitest.Conn) {
		return func(c *iscsitest.Conn) { admit(c, c.Next(), data) }
	}
	answering := func(answer func(*iscsitest.Request) []byte) func(*iscsitest.Conn) {
		return func(c *iscsitest.Conn) {
			r := demand(c, challenge)
			admit(c, r, answer(r))
		}
	}
	for what, serve := range map[string]func(*iscsitest.Conn){
		"no method":        atOnce(nil),
		"method None":      atOnce(text("AuthMethod=None")),
		"method rejected":  atOnce(text("AuthMethod=Reject")),
		"no challenge":     atOnce(text("AuthMethod=CHAP")),
		"no response":      answering(func(*iscsitest.Request) []byte { return nil }),
		"only a name":      answering(func(*iscsitest.Request) []byte { return text("CHAP_N=array") }),
		"a wrong secret":   answering(func(r *iscsitest.Request) []byte { return proof(r, "array", "wrong") }),
		"a wrong name":     answering(func(r *iscsitest.Request) []byte { return proof(r, "other", "battery-staple") }),
		"our own secret":   answering(func(r *iscsitest.Request) []byte { return proof(r, "array", "correct-horse") }),
		"our own request":  answering(func(r *iscsitest.Request) []byte { return r.Data }),
		"our own response": answering(func(*iscsitest.Request) []byte { return text("CHAP_N=array", "CHAP_R="+response) }),
	} {
		if _, err := loginWith(t, mutual(), serve); !errors.Is(err, iscsi.ErrTargetProof) {
			t.Errorf("%s: Login() error = %v", what, err)
		}
	}
}

func TestOurChallengeIsNotAnsweredOnAnotherConnection(t *testing.T) {
	_, err := loginWith(t, mutual(), func(first *iscsitest.Conn) {
		r := demand(first, challenge)
		_, err := loginWith(t, mutual(), func(second *iscsitest.Conn) {
			if r := demand(second, value(r, "CHAP_C")); r != nil {
				t.Errorf("the initiator answered %q", r.Data)
			}
		})
		if !errors.Is(err, iscsi.ErrTargetProof) || !strings.Contains(err.Error(), "our own challenge") {
			t.Errorf("Login() error = %v", err)
		}
		admit(first, r, proof(r, "array", "battery-staple"))
	})
	if err != nil {
		t.Error(err)
	}
}

func TestUnusableCredentialsAreRefusedBeforeConnecting(t *testing.T) {
	for want, change := range map[string]func(*iscsi.Config){
		"must differ":  func(c *iscsi.Config) { c.TargetCHAP = iscsi.NewCredentials("array", "correct-horse") },
		"secret too":   func(c *iscsi.Config) { c.CHAP = iscsi.Credentials{} },
		"both a user":  func(c *iscsi.Config) { c.CHAP = iscsi.NewCredentials("alice", "") },
		"no zero byte": func(c *iscsi.Config) { c.CHAP = iscsi.NewCredentials("a\x00X=1", "s") },
		"use SHA-512":  func(c *iscsi.Config) { c.CHAPHash = crypto.SHA512 },
	} {
		cfg := mutual()
		change(&cfg)
		if _, err := iscsi.Login(t.Context(), nil, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Login() error = %v, want one with %q", err, want)
		}
	}
}

func TestConfigNeverPrintsASecret(t *testing.T) {
	cfg := mutual()
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		for _, v := range []any{cfg, &cfg, cfg.CHAP, struct{ hidden iscsi.Config }{cfg}} {
			if got := fmt.Sprintf(verb, v); strings.Contains(got, "horse") || strings.Contains(got, "staple") {
				t.Errorf("%s prints %s", verb, got)
			}
		}
	}
}
