package iscsi_test

import (
	"context"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const privateKey = "X-io.github.iserctl.InlineWriteLength"

// inlining is a transport that would offer the private key, as iSER does.
type inlining struct{ iscsi.Dialer }

type inliningMover struct{ iscsi.Datamover }

func (d inlining) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	m, err := d.Dialer.Dial(ctx, want, up)
	return inliningMover{m}, err
}

func (inliningMover) Offer(bool) pdu.Text { return pdu.Text{{Key: privateKey, Value: "8320"}} }

func TestPrivateKeyIsOfferedOnlyToOurOwnTarget(t *testing.T) {
	const ours = 0x69736572
	for name, tc := range map[string]struct {
		statSN uint32
		answer string
		want   int
	}{
		"ours":                     {ours, "8320", 8320},
		"one that takes less":      {ours, "4160", 4160},
		"one that answers more":    {ours, "65536", 8320},
		"another, by chance":       {ours, pdu.NotUnderstood, 0},
		"another or an older one":  {0, "", 0},
		"another that says it too": {ours - 1, "8320", 0},
	} {
		s, err := iscsi.Login(t.Context(), inlining{&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			c.StatSN = tc.statSN
			c.AnswerLogin(c.Next(), transit, text("AuthMethod=None"))
			second, answer := c.Next(), []byte(nil)
			if _, offered := second.Text().Get(privateKey); offered != (tc.statSN == ours) {
				t.Errorf("%s: the offer is %q", name, second.Data)
			}
			if tc.answer != "" {
				answer = text(privateKey + "=" + tc.answer)
			}
			c.AnswerLogin(second, transit, answer)
			<-c.Closed()
		}}}, names)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if s.Close(errTestOver); s.Keys().Int(privateKey) != tc.want {
			t.Errorf("%s: the result is %v", name, s.Keys())
		}
	}
}
