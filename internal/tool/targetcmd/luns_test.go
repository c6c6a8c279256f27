package targetcmd

import (
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
)

func TestLUNWithoutANumberFollowsTheOneBefore(t *testing.T) {
	s, err := parseLUNs([]string{"a", "300=b=c", "d=e", "010=f", "./1=g"})
	if err != nil || !slices.Equal(s.numbers, []int{0, 300, 301, 10, 11}) || !slices.Equal(s.paths, []string{"a", "b=c", "d=e", "f", "./1=g"}) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestBadLUNNumberIsABadArgument(t *testing.T) {
	for _, args := range [][]string{{"16384=a"}, {"16383=a", "b"}, {"-1=a"}, {"99999999999999999999=a"}, {"a", "0=b"}, {"1="}, {""}} {
		if _, err := parseLUNs(args); exit.CodeOf(err) != exit.BadArgument {
			t.Errorf("%q: %v", args, err)
		}
	}
}
