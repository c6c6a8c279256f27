package exit

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
)

func TestCodeOf(t *testing.T) {
	for name, tc := range map[string]struct {
		err  error
		want Code
	}{
		"no error":           {With(Busy, nil), 0},
		"plain error":        {errors.New("x"), 1},
		"wrapped":            {fmt.Errorf("a: %w", Errorf(Busy, "b")), 28},
		"the outermost wins": {With(BadArgument, Errorf(Busy, "b")), 7},
		"the first of many":  {errors.Join(errors.New("a"), Errorf(Timeout, "b"), Errorf(Busy, "c")), 8},
		"EACCES":             {fmt.Errorf("a: %w", syscall.EACCES), 13},
		"EPERM":              {syscall.EPERM, 13},
	} {
		if got := CodeOf(tc.err); got != tc.want {
			t.Errorf("%s: CodeOf(%v) = %d, want %d", name, tc.err, got, tc.want)
		}
	}
}
