//go:build race

package crc

// The race detector cannot see into assembly, so raceRead and raceWrite touch
// each block with a copy that it does see. They leave out the bytes between
// blocks, which may belong to another goroutine. runtime.RaceReadRange would
// move the callers' buffers to the heap.

func raceRead(b []byte, n, size, stride int) {
	var scratch [maxBlock]byte
	for i := range n {
		copy(scratch[:size], b[i*stride:])
	}
}

// raceWrite clobbers the blocks, so it comes before the kernel that fills them.
func raceWrite(b []byte, n, size, stride int) {
	var zeros [maxBlock]byte
	for i := range n {
		copy(b[i*stride:], zeros[:size])
	}
}
