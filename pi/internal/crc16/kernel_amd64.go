package crc16

import "golang.org/x/sys/cpu"

//go:generate go run -C gen . -pkg crc16 -out ../clmul_amd64.s -stubs ../clmul_amd64.go

const (
	sse  kernel = iota + 1 // PCLMULQDQ
	avx2                   // VPCLMULQDQ on 256 bits
)

// supported lists the kernels that this CPU can run, the fastest first.
func supported() []kernel {
	var ks []kernel
	if cpu.X86.HasPCLMULQDQ && cpu.X86.HasSSSE3 && cpu.X86.HasSSE41 {
		if cpu.X86.HasVPCLMULQDQ && cpu.X86.HasAVX2 {
			ks = append(ks, avx2)
		}
		ks = append(ks, sse)
	}
	return append(ks, portable)
}

func (k kernel) sumVector(sums *uint16, n, size int, src *byte, srcStride int) {
	if k == avx2 {
		sumAVX2(sums, n, size, src, srcStride)
	} else {
		sumSSE(sums, n, size, src, srcStride)
	}
}

func (k kernel) copyVector(sums *uint16, n, size int, src *byte, srcStride int, dst *byte, dstStride int) {
	if k == avx2 {
		copyAVX2(sums, n, size, src, srcStride, dst, dstStride)
	} else {
		copySSE(sums, n, size, src, srcStride, dst, dstStride)
	}
}
