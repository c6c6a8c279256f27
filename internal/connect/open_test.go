package connect

import (
	"errors"
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

func TestFailuresGetTheCodesOfIscsiadm(t *testing.T) {
	refusal := func(status pdu.LoginStatus) error { return &iscsi.LoginError{Status: status} }
	for _, tc := range []struct {
		err      error
		timedOut bool
		want     exit.Code
	}{
		{refusal(0x0101), false, 5},
		{refusal(0x0201), false, 24},
		{refusal(0x0202), false, 24},
		{refusal(0x0203), true, 19},
		{refusal(0x0205), false, 19},
		{refusal(0x0301), false, 5},
		{verbs.ErrUnreachable, false, 4},
		{verbs.ErrUnreachable, true, 8},
		{verbs.ErrRejected, false, 4},
		{verbs.ErrNoDevice, false, 4},
		{errors.New("a malformed response"), false, 5},
	} {
		got := explain(fmt.Errorf("log in: %w", tc.err), Options{}, tc.timedOut)
		if exit.CodeOf(got) != tc.want || !errors.Is(got, tc.err) {
			t.Errorf("%v: got %v with code %d, want %d", tc.err, got, exit.CodeOf(got), tc.want)
		}
	}
}
