package iscsi_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func moveTo(c *iscsitest.Conn, address string) {
	c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginMovedTemporarily}, text("TargetAddress="+address))
}

func hasStatus(err error, status pdu.LoginStatus) bool {
	e, ok := errors.AsType[*iscsi.LoginError](err)
	return ok && e.Status == status
}

func TestRedirectIsFollowedAndARetryStartsAtTheFirstPortal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var visited []string
		keys, err := login(t, func(c *iscsitest.Conn) {
			switch visited = append(visited, c.Portal); len(visited) {
			case 1:
				moveTo(c, "10.0.0.1:5003,1")
			case 2:
				c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginUnavailable}, nil)
			case 3: // a target may redirect as late as the operational stage
				c.AnswerLogin(c.Next(), transit, text("TargetPortalGroupTag=1"))
				moveTo(c, "[1080::8:800:200C:417A]")
			default:
				c.AcceptLogin(pdu.Pair{Key: "TargetPortalGroupTag", Value: "65"})
			}
		})
		if got := fmt.Sprint(visited); err != nil || keys.Get("TargetPortalGroupTag") != "65" ||
			got != "[portal 10.0.0.1:5003 portal [1080::8:800:200c:417a]:3260]" {
			t.Errorf("after %s Login() = %v, %v", got, keys, err)
		}
	})
}

func TestRedirectThatLeadsNowhereFails(t *testing.T) {
	for want, tc := range map[string]struct {
		data   []byte
		logins int
	}{
		"more than 8 times":               {text("TargetAddress=again"), 9},
		`moved to "\x1b[2J": the host is`: {text("TargetAddress=\x1b[2J"), 1},
		"status class 1, detail 2":        {nil, 1},
	} {
		logins := 0
		_, err := login(t, func(c *iscsitest.Conn) {
			logins++
			c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginMovedPermanently}, tc.data)
		})
		if err == nil || !strings.Contains(err.Error(), want) || logins != tc.logins {
			t.Errorf("after %d logins the error is %v, want one with %q", logins, err, want)
		}
	}
}

func TestClass3IsRetriedWithGrowingPausesAndClass2IsNot(t *testing.T) {
	for status, want := range map[pdu.LoginStatus]string{
		pdu.LoginOutOfResources:     "[0s 100ms 300ms 700ms 1.5s 3.1s 5.1s 7.1s 9.1s]",
		pdu.LoginTooManyConnections: "[0s]",
	} {
		synctest.Test(t, func(t *testing.T) {
			var times []time.Duration
			start := time.Now()
			_, err := login(t, func(c *iscsitest.Conn) {
				times = append(times, time.Since(start))
				c.AnswerLogin(c.Next(), pdu.Login{Status: status}, nil)
			})
			if got := fmt.Sprint(times); got != want || !hasStatus(err, status) {
				t.Errorf("logins at %s, want %s; error %v", got, want, err)
			}
		})
	}
}

// LIO has sent such a response over iSER: a header that announces 344 bytes, and nothing else.
func TestLoginIsRepeatedAfterAResponseThatIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logins := 0
		_, err := login(t, func(c *iscsitest.Conn) {
			if logins++; logins > 1 {
				c.AcceptLogin()
				return
			}
			c.AnswerLogin(c.Next(), transit, nil)
			c.Next()
			_, _, _, cause := pdu.Split([]byte{0: 0x23, 6: 344 >> 8, 7: 344 & 0xff, pdu.HeaderLen - 1: 0})
			c.Fail(cause)
		})
		if err != nil || logins != 2 {
			t.Errorf("after %d logins: %v", logins, err)
		}
	})
}

func TestRetriesEndAtTheDeadlineWithTheRealStatus(t *testing.T) {
	// The deadline of 10 s comes during a pause, or during a login.
	for _, delay := range []time.Duration{9950 * time.Millisecond, 6 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			_, err := login(t, func(c *iscsitest.Conn) {
				r := c.Next()
				select {
				case <-time.After(delay):
					c.AnswerLogin(r, pdu.Login{Status: pdu.LoginUnavailable}, nil)
				case <-c.Closed():
				}
			})
			if took := time.Since(start); took != 10*time.Second || !hasStatus(err, pdu.LoginUnavailable) {
				t.Errorf("after %v the error is %v", took, err)
			}
		})
	}
}

func TestRedirectIsFollowedDespiteJunkBesideIt(t *testing.T) {
	_, err := login(t, func(c *iscsitest.Conn) {
		if c.Portal == "portal" {
			c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginMovedTemporarily}, text("nonsense", "TargetAddress=new"))
		} else {
			c.AcceptLogin()
		}
	})
	if err != nil {
		t.Error(err)
	}
}

func TestOnlyAPermanentMoveIsRememberedAndTheOldPortalStaysAFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := names
		cfg.Moves = new(iscsi.Moves)
		type role func(*iscsitest.Conn)
		var (
			serves    role = func(c *iscsitest.Conn) { c.AcceptLogin() }
			silent    role = func(*iscsitest.Conn) {}
			refuses   role = func(c *iscsitest.Conn) { c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginNotFound}, nil) }
			temporary role = func(c *iscsitest.Conn) { moveTo(c, "new") }
			permanent role = func(c *iscsitest.Conn) {
				c.AnswerLogin(c.Next(), pdu.Login{Status: pdu.LoginMovedPermanently}, text("TargetAddress=new"))
			}
		)
		for i, step := range []struct {
			old, moved role
			want       string
		}{
			{temporary, serves, "[portal new:3260] true"},
			{permanent, serves, "[portal new:3260] true"},
			{silent, serves, "[new:3260] true"},
			{silent, silent, "[new:3260] false"},
			{silent, silent, "[portal] false"},
			{silent, serves, "[new:3260] true"},
			{serves, refuses, "[new:3260 portal] true"},
			{serves, serves, "[portal] true"},
		} {
			var visited []string
			_, err := loginWith(t, cfg, func(c *iscsitest.Conn) {
				if visited = append(visited, c.Portal); c.Portal == "portal" {
					step.old(c)
				} else {
					step.moved(c)
				}
			})
			if got := fmt.Sprint(visited, err == nil); got != step.want {
				t.Errorf("login %d: got %s, want %s", i, got, step.want)
			}
		}
	})
}
