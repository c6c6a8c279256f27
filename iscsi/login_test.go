package iscsi_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func login(t *testing.T, serve func(*iscsitest.Conn)) (iscsi.Keys, error) {
	t.Helper()
	return loginWith(t, names, serve)
}

func loginWith(t *testing.T, cfg iscsi.Config, serve func(*iscsitest.Conn)) (iscsi.Keys, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	s, err := iscsi.Login(ctx, &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		serve(c)
		<-c.Closed()
	}}, cfg)
	if err != nil {
		return nil, err
	}
	s.Close(errTestOver)
	return s.Keys(), nil
}

func text(items ...string) []byte { return []byte(strings.Join(items, "\x00") + "\x00") }

var transit = pdu.Login{Transit: true}

func TestLoginStartsInTheSecurityStage(t *testing.T) {
	_, err := login(t, func(c *iscsitest.Conn) {
		first := c.Next()
		if got, want := first.Header[:16], []byte{0x43, 0x81, 0, 0, 0, 0, 0, byte(len(first.Data)), 0x80, 1, 2, 3, 4, 5, 0, 0}; !bytes.Equal(got, want) {
			t.Errorf("the first request starts % x, want % x", got, want)
		}
		want := text("InitiatorName="+names.InitiatorName, "TargetName="+names.TargetName, "SessionType=Normal", "AuthMethod=None")
		if !bytes.Equal(first.Data, want) {
			t.Errorf("the first request says %q, want %q", first.Data, want)
		}
		c.StatSN = 700
		c.AnswerLogin(first, transit, text("AuthMethod=None"))
		second := c.Next()
		if second.Flags() != 0x87 || second.Get(pdu.ExpStatSN) != 701 ||
			second.Get(pdu.ITT) != first.Get(pdu.ITT) || second.Get(pdu.CmdSN) != first.Get(pdu.CmdSN) {
			t.Errorf("the second request is % x after % x", second.Header, first.Header)
		}
		c.AnswerLogin(second, transit, nil)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestLoginAnswersProposalsUntilTheTargetMovesOn(t *testing.T) {
	keys, err := login(t, func(c *iscsitest.Conn) {
		c.AnswerLogin(c.Next(), transit, text("TargetPortalGroupTag=7"))
		c.AnswerLogin(c.Next(), pdu.Login{}, text("FirstBurstLength=0x1000", "ImmediateData=No", "MaxBurstLength=1048576", "X-vendor=1", "OFMarker=Yes", "DataDigest=CRC32C"))
		r := c.Next()
		if want := text("MaxBurstLength=262144", "X-vendor=NotUnderstood", "OFMarker=No", "DataDigest=Reject"); !bytes.Equal(r.Data, want) {
			t.Errorf("the answers are %q, want %q", r.Data, want)
		}
		c.AnswerLogin(r, transit, nil)
	})
	if err != nil {
		t.Fatal(err)
	}
	if keys.Int("FirstBurstLength") != 4096 || keys.Bool("ImmediateData") || !keys.Bool("InitialR2T") || keys.Get("TargetPortalGroupTag") != "7" {
		t.Errorf("the result is %v", keys)
	}
}

func TestLoginJoinsTextThatIsCutInsideAKey(t *testing.T) {
	keys, err := login(t, func(c *iscsitest.Conn) {
		c.AnswerLogin(c.Next(), transit, nil)
		c.AnswerLogin(c.Next(), pdu.Login{Continue: true}, []byte("FirstBurst"))
		r := c.Next()
		if len(r.Data) != 0 {
			t.Errorf("the request for more carries %q", r.Data)
		}
		c.AnswerLogin(r, transit, text("Length=512"))
	})
	if err != nil || keys.Int("FirstBurstLength") != 512 {
		t.Errorf("Login() = %v, %v", keys, err)
	}
}

func TestLoginReportsTheTargetsStatus(t *testing.T) {
	_, err := login(t, func(c *iscsitest.Conn) { c.AnswerLogin(c.Next(), pdu.Login{Status: 0x0203}, nil) })
	if e, ok := errors.AsType[*iscsi.LoginError](err); !ok || e.Status != pdu.LoginNotFound || !strings.Contains(err.Error(), "target not found") {
		t.Errorf("Login() error = %v", err)
	}
}

func TestLoginRefusesATargetThatBreaksARule(t *testing.T) {
	forever := func(reply pdu.Login, data []byte) func(*iscsitest.Conn) {
		return func(c *iscsitest.Conn) {
			for r := c.Next(); r != nil; r = c.Next() {
				c.AnswerLogin(r, reply, data)
			}
		}
	}
	for want, serve := range map[string]func(*iscsitest.Conn){
		"64 exchanges":          forever(pdu.Login{}, nil),
		"limit of 64 KiB":       forever(pdu.Login{Continue: true}, make([]byte, 8192)),
		"malformed":             forever(pdu.Login{Transit: true, Continue: true}, nil),
		"version 9":             forever(pdu.Login{Transit: true, Version: 9}, nil),
		"no '='":                forever(transit, text("nonsense")),
		"AuthMethod":            forever(transit, text("AuthMethod=KRB5")),
		"not a number from 512": forever(transit, text("MaxRecvDataSegmentLength=0")),
		"has ISID 800102030404": func(c *iscsitest.Conn) {
			r := c.Next()
			r.Header[13] ^= 1
			c.AnswerLogin(r, transit, nil)
		},
		"answers no request": func(c *iscsitest.Conn) { c.Send(c.Header(pdu.OpLogoutResponse, c.Next().Get(pdu.ITT)), nil) },
	} {
		if _, err := login(t, serve); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Login() error = %v, want one with %q", err, want)
		}
	}
}

func TestLoginNudgesWhileTheFirstResponseIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := login(t, func(c *iscsitest.Conn) {
			time.Sleep(900 * time.Millisecond)
			c.AcceptLogin()
			if c.Nudges() != 3 {
				t.Errorf("%d nudges, want 3", c.Nudges())
			}
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestLoginToASilentTargetEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if _, err := login(t, func(*iscsitest.Conn) {}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Login() error = %v", err)
		}
	})
}

func TestLoginRefusesANameThatWouldAddKeys(t *testing.T) {
	cfg := names
	cfg.TargetName = "iqn.a\x00AuthMethod=None"
	if _, err := iscsi.Login(t.Context(), nil, cfg); err == nil || !strings.Contains(err.Error(), "target name") {
		t.Errorf("Login() error = %v", err)
	}
}

// FuzzTarget feeds a session arbitrary PDUs, during the login and after it.
func FuzzTarget(f *testing.F) {
	f.Add([]byte("MaxBurstLength=512\x00X=1\x00"), append([]byte{0x20, 0x80}, bytes.Repeat([]byte{0xff}, 60)...))
	f.Add([]byte{}, append([]byte{0x32, 0x80}, make([]byte, 70)...))
	f.Fuzz(func(t *testing.T, keys, later []byte) {
		_, _ = login(t, func(c *iscsitest.Conn) { // any outcome will do but a panic or a hang
			for range 2 {
				if r := c.Next(); r != nil {
					c.AnswerLogin(r, transit, keys)
				}
			}
			if len(later) >= pdu.HeaderLen {
				c.Send((*pdu.Header)(later), later[pdu.HeaderLen:])
			}
		})
	})
}

// get_op_params_text_keys of open-iscsi takes each of these.
func TestOddAnswersThatOpenISCSITakesAreTaken(t *testing.T) {
	for answer, want := range map[string]string{
		"ImmediateData=yes":                  "No",
		"ImmediateData=Irrelevant":           "No",
		"InitialR2T=1":                       "Yes",
		"FirstBurstLength=0":                 "512",
		"FirstBurstLength= 4096":             "4096",
		"FirstBurstLength=4294967295":        "65536",
		"MaxRecvDataSegmentLength=0x1000000": "16777215",
		"DataPDUInOrder=1":                   "Yes",
		"DefaultTime2Retain=65535":           "0",
		"DefaultTime2Wait=":                  "2",
		"MaxOutstandingR2T=0":                "1",
	} {
		keys, err := login(t, func(c *iscsitest.Conn) {
			c.AnswerLogin(c.Next(), transit, nil)
			c.AnswerLogin(c.Next(), transit, text(answer))
		})
		if key, _, _ := strings.Cut(answer, "="); err != nil || keys.Get(key) != want {
			t.Errorf("%s gives %q and %v, want %q", answer, keys.Get(key), err, want)
		}
	}
}

// iscsi_process_login_response of open-iscsi follows any move forward.
func TestTargetMaySkipTheOperationalStage(t *testing.T) {
	keys, err := login(t, func(c *iscsitest.Conn) {
		r := c.Next()
		r.Header[1] |= 3
		c.AnswerLogin(r, transit, nil)
		if r := c.Next(); r != nil {
			t.Errorf("then came a %v", r.Opcode())
		}
	})
	if err != nil || keys.Int("MaxRecvDataSegmentLength") != 8192 {
		t.Errorf("Login() = %v, %v", keys, err)
	}
}
