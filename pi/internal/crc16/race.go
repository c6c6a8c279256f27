//go:build race

package crc16

import (
	"runtime"
	"unsafe"
)

// The race detector cannot see into assembly, so raceRead and raceWrite tell it
// of each block. The bytes between blocks may belong to another goroutine.

func raceRead(b []byte, n, size, stride int) {
	for i := range n {
		runtime.RaceReadRange(unsafe.Pointer(&b[i*stride]), size)
	}
}

func raceWrite(b []byte, n, size, stride int) {
	for i := range n {
		runtime.RaceWriteRange(unsafe.Pointer(&b[i*stride]), size)
	}
}
