package connect

import (
	"errors"
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/verbs"
)

func TestFailuresKeepTheirCauseAndGetAKind(t *testing.T) {
	refusal := func(status pdu.LoginStatus) error { return &iscsi.LoginError{Status: status} }
	rebuilding := fmt.Errorf("%w: %w", errTimedOut, scsi.Sense{Key: scsi.KeyNotReady, Code: 0x0405})
	for _, tc := range []struct {
		err      error
		timedOut bool
		want     Kind
	}{
		{refusal(0x0101), false, LoginFailed},
		{refusal(0x0201), false, NotAllowed},
		{refusal(0x0202), false, NotAllowed},
		{refusal(0x0203), true, Refused},
		{refusal(0x0205), false, Refused},
		{refusal(0x0301), false, LoginFailed},
		{verbs.ErrUnreachable, false, Unreachable},
		{verbs.ErrUnreachable, true, TimedOut},
		{rebuilding, true, LoginFailed},
		{errors.Join(verbs.ErrUnreachable, rebuilding), true, LoginFailed},
		{errors.Join(rebuilding, verbs.ErrUnreachable), true, TimedOut},
		{scsi.Sense{Key: scsi.KeyNotReady, Code: scsi.CodeBecomingReady}, true, TimedOut},
		{lun.ErrPIRefused, false, Refused},
		{verbs.ErrRejected, false, Unreachable},
		{verbs.ErrNoDevice, false, Unreachable},
		{errors.New("a malformed response"), false, LoginFailed},
	} {
		got := explain(fmt.Errorf("log in: %w", tc.err), Options{}, tc.timedOut)
		if KindOf(got) != tc.want || !errors.Is(got, tc.err) {
			t.Errorf("%v: got %v of kind %d, want %d", tc.err, got, KindOf(got), tc.want)
		}
	}
}
