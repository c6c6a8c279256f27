package sock

import (
	"testing"
)

func TestSpinEndsOnInputAndRestsWhileNoneComes(t *testing.T) {
	SetSpin(true)
	t.Cleanup(func() {
		SetSpin(false)
		solo.rest, solo.left = 0, 0
	})
	c, _, peer := pair(t, "unix")
	must(t, c.raw.Control(func(fd uintptr) { t.Cleanup(register(fd)) }))
	futile := 0
	for range 4 * maxRest {
		if solo.left == 0 {
			futile++
		}
		linger()
	}
	if futile > 16 {
		t.Errorf("%d of %d waits for a silent peer began with a spin", futile, 4*maxRest)
	}
	_, err := peer.Write([]byte{1})
	must(t, err)
	for range 2 * maxRest {
		linger()
	}
	if solo.rest != 0 || solo.left != 0 {
		t.Errorf("with input waiting, the rest is still %d", solo.rest)
	}
}
