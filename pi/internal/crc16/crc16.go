// Package crc16 computes the T10 guard CRC: polynomial 0x8BB7, start 0, no
// reflection and no final XOR.
package crc16

// Checksum returns the CRC of b.
func Checksum(b []byte) uint16 { return updateTable(0, b) }

// Blocks sets sums[i] to the CRC of the size bytes at src[i*stride:].
func Blocks(sums []uint16, size int, src []byte, stride int) {
	for i := range sums {
		sums[i] = Checksum(src[i*stride:][:size])
	}
}

// CopyBlocks is Blocks that also copies block i to dst[i*dstStride:].
func CopyBlocks(sums []uint16, size int, dst []byte, dstStride int, src []byte, srcStride int) {
	for i := range sums {
		block := src[i*srcStride:][:size]
		copy(dst[i*dstStride:][:size], block)
		sums[i] = Checksum(block)
	}
}
