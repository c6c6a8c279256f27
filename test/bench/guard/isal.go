//go:build isal

package main

/*
#cgo LDFLAGS: -lisal
#include <isa-l/crc.h>
#include <stddef.h>

// The loops are in C, so that the crossing from Go is paid once a sample.

static uint16_t guard_loop(const uint8_t *b, size_t size, long times) {
	uint16_t crc = 0;
	while (times--)
		crc = crc16_t10dif(0, b, size);
	return crc;
}

static void copy_loop(uint16_t *guards, size_t blocks, size_t size, uint8_t *dst, size_t dst_stride,
		      uint8_t *src, size_t src_stride, long times) {
	while (times--)
		for (size_t i = 0; i < blocks; i++)
			guards[i] = crc16_t10dif_copy(0, dst + i * dst_stride, src + i * src_stride, size);
}

// frame_loop makes ISA-L's two passes over each frame in turn, so that the second finds it in the cache.
static uint32_t frame_loop(uint16_t *guards, size_t blocks, size_t size, size_t frame_blocks, uint8_t *wire,
			   uint8_t *data, int out, long times) {
	const size_t stride = size + 8;
	uint32_t sum = 0;
	while (times--) {
		sum = ~0u;
		for (size_t first = 0; first < blocks; first += frame_blocks) {
			uint8_t *w = wire + first * stride, *d = data + first * size;
			if (out)
				copy_loop(guards + first, frame_blocks, size, w, stride, d, size, 1);
			sum = crc32_iscsi(w, frame_blocks * stride, sum);
			if (!out)
				copy_loop(guards + first, frame_blocks, size, d, size, w, stride, 1);
		}
	}
	return ~sum;
}
*/
import "C"

// isalGuard computes the CRC of b that many times.
func isalGuard(b []byte, times int) uint16 {
	return uint16(C.guard_loop((*C.uint8_t)(&b[0]), C.size_t(len(b)), C.long(times)))
}

// isalCopy copies len(guards) blocks and computes their CRCs, that many times.
// It neither writes nor checks tuples, so it has less to do than pi.
func isalCopy(guards []uint16, size int, dst, src []byte, times int) {
	n := len(guards)
	C.copy_loop((*C.uint16_t)(&guards[0]), C.size_t(n), C.size_t(size),
		(*C.uint8_t)(&dst[0]), C.size_t(len(dst)/n), (*C.uint8_t)(&src[0]), C.size_t(len(src)/n), C.long(times))
}

// isalFrames is isalCopy out to the wire or in from it, and returns the wire's CRC32C.
func isalFrames(guards []uint16, size int, wire, data []byte, out bool, times int) uint32 {
	var direction C.int
	if out {
		direction = 1
	}
	return uint32(C.frame_loop((*C.uint16_t)(&guards[0]), C.size_t(len(guards)), C.size_t(size), C.size_t(frameLen/size),
		(*C.uint8_t)(&wire[0]), (*C.uint8_t)(&data[0]), direction, C.long(times)))
}
