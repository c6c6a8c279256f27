// Package crc computes the T10 guard CRC: polynomial 0x8BB7, start 0, no
// reflection and no final XOR. It can do so while it copies, and take the CRC32C
// of the wire in the same pass.
//
// An architecture with vector code supplies supported, sumVector and copyVector,
// as amd64 and arm64 do. The others use tables. The arm64 kernel is tested under
// QEMU only: it has not run on arm64 hardware, and its speed is not known.
package crc

const (
	// Vector kernels take blocks of one to eight chunks.
	chunk    = 512
	maxBlock = 8 * chunk
)

// kernel names an implementation. It is not a function value, because a call
// through one would move every caller's buffers to the heap.
type kernel uint8

const portable kernel = 0

var best = supported()[0]

// Guard returns the CRC of b. Only the last len(b)%512 bytes go without
// vector code.
func Guard(b []byte) uint16 { return best.checksum(b) }

// Blocks sets sums[i] to the CRC of the size bytes at src[i*stride:]. size is a
// multiple of 512, up to 4096, and stride is from size to 8192.
func Blocks(sums []uint16, size int, src []byte, stride int) {
	best.blocks(sums, size, src, stride)
}

// CopyBlocks is Blocks that also copies block i to dst[i*dstStride:]. The bytes
// between blocks are left alone. dst and src must not overlap.
func CopyBlocks(sums []uint16, size int, dst []byte, dstStride int, src []byte, srcStride int) {
	best.copyBlocks(sums, size, dst, dstStride, src, srcStride)
}

func (k kernel) checksum(b []byte) uint16 {
	if k == portable {
		return updateTable(0, b)
	}
	var crc uint16
	for len(b) >= chunk {
		size := min(len(b)&^(chunk-1), maxBlock)
		var sum [1]uint16
		raceRead(b, 1, size, size)
		k.sumVector(&sum[0], 1, size, &b[0], size)
		if crc != 0 {
			crc = appendZeros(crc, size)
		}
		crc ^= sum[0]
		b = b[size:]
	}
	if len(b) == 0 {
		return crc
	}
	return updateTable(crc, b)
}

func (k kernel) blocks(sums []uint16, size int, src []byte, stride int) {
	n := len(sums)
	if n == 0 {
		return
	}
	mustHold(src, n, size, stride)
	if k == portable {
		for i := range sums {
			sums[i] = updateTable(0, src[i*stride:][:size])
		}
		return
	}
	raceRead(src, n, size, stride)
	k.sumVector(&sums[0], n, size, &src[0], stride)
}

func (k kernel) copyBlocks(sums []uint16, size int, dst []byte, dstStride int, src []byte, srcStride int) {
	n := len(sums)
	if n == 0 {
		return
	}
	mustHold(dst, n, size, dstStride)
	mustHold(src, n, size, srcStride)
	if k == portable {
		copyTable(sums, size, dst, dstStride, src, srcStride)
		return
	}
	raceRead(src, n, size, srcStride)
	raceWrite(dst, n, size, dstStride)
	k.copyVector(&sums[0], n, size, &src[0], srcStride, &dst[0], dstStride)
}

// copyTable goes through memory of its own, as the vector kernels go through
// registers: either side may be a guest's, and change.
func copyTable(sums []uint16, size int, dst []byte, dstStride int, src []byte, srcStride int) {
	var own [maxBlock]byte
	block := own[:size]
	for i := range sums {
		copy(block, src[i*srcStride:])
		sums[i] = updateTable(0, block)
		copy(dst[i*dstStride:], block)
	}
}

// mustHold makes the checks that the assembly leaves out.
func mustHold(b []byte, n, size, stride int) {
	if size < chunk || size > maxBlock || size%chunk != 0 {
		panic("crc: unsupported block size")
	}
	if stride < size || stride > 2*maxBlock || (n-1)*stride+size > len(b) {
		panic("crc: blocks out of range")
	}
}
