//go:build !race

package sock

import "golang.org/x/sys/unix"

func raceAccess([]unix.Iovec, int, bool) {}

func raceRelease() {}

func raceAcquire() {}
