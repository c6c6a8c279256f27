package scsi

import (
	"errors"
	"fmt"
	"slices"
	"testing"
)

const twoGroups = "0000001c 80 8f 0102 00 00 00 02 0000 0001 0000 0002   02 8f 0007 00 01 00 01 0000 0003"

func TestReportTargetPortGroupsIsWhatSg3UtilsSends(t *testing.T) {
	c := ReportTargetPortGroups(1024)
	mustMention(t, sgSends(t, "sg_rtpg"), fmt.Sprintf("% x", c.Bytes()))
}

func TestPortGroupsAreFoundBehindTheirPorts(t *testing.T) {
	want := []PortGroup{{ID: 0x102, State: AccessOptimized, Preferred: true}, {ID: 7, State: AccessStandby}}
	if got, err := ParsePortGroups(unhex(twoGroups)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	var short *ShortError
	if _, err := ParsePortGroups(unhex(twoGroups)[:20]); !errors.As(err, &short) || short.Need != 32 {
		t.Errorf("a list cut short: %v", err)
	}
}
