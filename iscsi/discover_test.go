package iscsi_test

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// discover lets serve answer the first Text Request.
func discover(t *testing.T, serve func(*iscsitest.Conn, *iscsitest.Request)) ([]iscsi.Target, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return iscsi.Discover(ctx, &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		first := c.Next()
		if want := text("InitiatorName=iqn.a", "SessionType=Discovery", "AuthMethod=None"); !bytes.Equal(first.Data, want) {
			t.Errorf("the first request says %q, want %q", first.Data, want)
		}
		admit(c, first, nil)
		serve(c, c.Next())
		c.Run(nil)
	}}, iscsi.Config{InitiatorName: "iqn.a"})
}

func answerText(c *iscsitest.Conn, r *iscsitest.Request, flags uint8, ttt uint32, data []byte) {
	h := c.Header(pdu.OpTextResponse, r.Get(pdu.ITT))
	h[1] = flags
	h.SetLUN(7)
	h.Set(pdu.TTT, ttt)
	c.Send(h, data)
}

// The records are those of RFC 7143, appendix C, and the tags those of 11.10.4.
func TestDiscoverJoinsAReplyThatIsCutAnywhere(t *testing.T) {
	const name = "iqn.1993-11.com.example:diskarray.sn."
	reply := text("TargetName="+name+"8675309", "TargetAddress=10.1.0.45:3000,1", "TargetAddress=10.1.1.45:3000,2", "TargetName="+name+"1234567")
	got, err := discover(t, func(c *iscsitest.Conn, r *iscsitest.Request) {
		itt := r.Get(pdu.ITT)
		if r.Opcode() != pdu.OpText || r.Flags() != 0x80 || r.Get(pdu.TTT) != 0xffffffff || !bytes.Equal(r.Data, text("SendTargets=All")) {
			t.Errorf("the request is % x %q", r.Header, r.Data)
		}
		for part := range slices.Chunk(reply, 7) {
			answerText(c, r, pdu.FlagContinue, 0x12345678, part)
			if r = c.Next(); r.Flags() != 0x80 || r.Get(pdu.TTT) != 0x12345678 || r.Get(pdu.ITT) != itt || r.LUN() != 7 || len(r.Data) > 0 {
				t.Errorf("the request for more is % x %q", r.Header, r.Data)
			}
		}
		answerText(c, r, pdu.FlagFinal, pdu.NoTag, nil)
		if r = c.Next(); r.Opcode() != pdu.OpLogout {
			t.Errorf("the session ends with a %v", r.Opcode())
		}
		c.Acknowledge(r)
	})
	want := []iscsi.Target{{Name: name + "8675309", Addresses: []string{"10.1.0.45:3000,1", "10.1.1.45:3000,2"}}, {Name: name + "1234567"}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("Discover() = %v, %v", got, err)
	}
}

func TestDiscoveriesWithoutAnISIDGetDifferentOnes(t *testing.T) {
	isids := make(chan [6]byte, 2)
	for range cap(isids) {
		_, err := iscsi.Discover(t.Context(), &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			isids <- [6]byte(c.Next().Header[8:14])
		}}, iscsi.Config{InitiatorName: "iqn.a"})
		if err == nil {
			t.Fatal("a portal that hung up listed its targets")
		}
	}
	if a, b := <-isids, <-isids; a == b || a[0] != 0x80 {
		t.Errorf("the ISIDs are %x and %x", a, b)
	}
}

func TestDiscoverRefusesAReplyThatBreaksARule(t *testing.T) {
	for want, tc := range map[string]struct {
		flags uint8
		ttt   uint32
		data  []byte
	}{
		"limit of 16 MiB":   {0, 1, make([]byte, 8192)},
		"did not end":       {0, 1, nil},
		"no tag":            {pdu.FlagContinue, pdu.NoTag, nil},
		`answered "Reject"`: {pdu.FlagFinal, pdu.NoTag, text("SendTargets=Reject")},
	} {
		_, err := discover(t, func(c *iscsitest.Conn, r *iscsitest.Request) {
			for ; r != nil && r.Opcode() == pdu.OpText; r = c.Next() {
				answerText(c, r, tc.flags, tc.ttt, tc.data)
			}
			if r != nil {
				c.Acknowledge(r)
			}
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Discover() error = %v, want one with %q", err, want)
		}
	}
}

func TestDiscoverNeitherPingsNorNeedsItsLogoutAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := discover(t, func(c *iscsitest.Conn, r *iscsitest.Request) {
			if time.Sleep(20 * time.Second); c.Backlog() > 0 {
				t.Errorf("the initiator sent a %v", c.Next().Opcode())
			}
			answerText(c, r, pdu.FlagFinal, pdu.NoTag, text("TargetName=iqn.b"))
			<-c.Closed()
		})
		if err != nil || len(got) != 1 {
			t.Errorf("Discover() = %v, %v", got, err)
		}
	})
}

func FuzzSendTargets(f *testing.F) {
	f.Add(text("TargetAddress=a", "TargetName=b", "TargetAddress=c,1"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		got, _ := discover(t, func(c *iscsitest.Conn, r *iscsitest.Request) { answerText(c, r, pdu.FlagFinal, pdu.NoTag, reply) })
		if len(got) > bytes.Count(reply, []byte("TargetName=")) {
			t.Errorf("got %q", got)
		}
	})
}

// process_recvd_pdu and add_target_record of open-iscsi take such a reply.
func TestDiscoverTakesAReplyWithJunkAndWithoutTheFinalBit(t *testing.T) {
	got, err := discover(t, func(c *iscsitest.Conn, r *iscsitest.Request) {
		answerText(c, r, 0, pdu.NoTag, text("TargetName=iqn.b", "nonsense", "odd key=1", "TargetAddress=b,1"))
	})
	if want := []iscsi.Target{{Name: "iqn.b", Addresses: []string{"b,1"}}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("Discover() = %v, %v", got, err)
	}
}

// gotgt reads SessionType only in the operational stage (processLoginData). Without it,
// it looks for a target with no name and hangs up (BindISCSISession). It answers no key in the security stage.
func TestDiscoverySkipsTheSecurityStageIfTheTargetForgetsIt(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg    iscsi.Config
		status pdu.LoginStatus // or a hang-up
		logins int
	}{
		"gotgt":                  {iscsi.Config{}, 0, 2},
		"gotgt, with a secret":   {iscsi.Config{CHAP: iscsi.NewCredentials("us", "ours")}, 0, 2},
		"a refusal":              {iscsi.Config{}, pdu.LoginNotFound, 2},
		"never with mutual CHAP": {iscsi.Config{CHAP: iscsi.NewCredentials("us", "ours"), TargetCHAP: iscsi.NewCredentials("it", "its")}, 0, 1},
	} {
		logins := 0
		tc.cfg.InitiatorName = "iqn.a"
		got, err := iscsi.Discover(t.Context(), &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			logins++
			r := c.Next()
			if r.Flags() == 0x81 {
				c.AnswerLogin(r, transit, nil)
				if r = c.Next(); r == nil {
					return
				}
			}
			if kind, _ := r.Text().Get("SessionType"); kind != "Discovery" {
				if tc.status != 0 {
					c.AnswerLogin(r, pdu.Login{Status: tc.status}, nil)
				}
				return
			}
			if _, ok := r.Text().Get("AuthMethod"); ok { // it knows no such key in this stage
				return
			}
			c.AnswerLogin(r, transit, text("TargetPortalGroupTag=0", "MaxRecvDataSegmentLength=65536"))
			answerText(c, c.Next(), pdu.FlagFinal, pdu.NoTag, text("TargetName=iqn.b"))
			c.Acknowledge(c.Next())
		}}, tc.cfg)
		if listed := err == nil && len(got) == 1; logins != tc.logins || listed != (tc.logins == 2) {
			t.Errorf("%s: after %d logins Discover() = %v, %v", name, logins, got, err)
		}
	}
}
