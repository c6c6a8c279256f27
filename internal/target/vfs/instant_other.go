//go:build race || !(amd64 || arm64)

package vfs

import "golang.org/x/sys/unix"

// The ordinary calls show their buffers to the race detector, and pass a 64-bit offset on any machine.
var preadInstant, pwriteInstant = unix.Pread, unix.Pwrite
