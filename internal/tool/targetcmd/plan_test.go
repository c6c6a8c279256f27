package targetcmd

import (
	"reflect"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

func TestLUNWithoutANumberFollowsTheOneBefore(t *testing.T) {
	got, err := parseLUNs([]string{"a", "300=b=c", "d=e", "010=f", "./1=g"}, targetconfig.LUN{})
	want := []targetconfig.LUN{{Path: "a"}, {Number: 300, Path: "b=c"}, {Number: 301, Path: "d=e"}, {Number: 10, Path: "f"}, {Number: 11, Path: "./1=g"}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadLUNNumberIsABadArgument(t *testing.T) {
	for _, args := range [][]string{{"16384=a"}, {"16383=a", "b"}, {"-1=a"}, {"99999999999999999999=a"}, {"a", "0=b"}, {"1="}, {""}} {
		if _, err := parseLUNs(args, targetconfig.LUN{}); exit.CodeOf(err) != exit.BadArgument {
			t.Errorf("%q: %v", args, err)
		}
	}
}
