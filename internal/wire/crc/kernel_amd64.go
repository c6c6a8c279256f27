package crc

import "golang.org/x/sys/cpu"

//go:generate go run -C gen . -pkg crc -out ../clmul_amd64.s -stubs ../clmul_amd64.go

const (
	sse  kernel = iota + 1 // PCLMULQDQ
	avx2                   // the same, with all else on 256 bits
	wide                   // VPCLMULQDQ on 256 bits
)

// supported lists the kernels that this CPU can run, the fastest first.
func supported() []kernel {
	var ks []kernel
	if cpu.X86.HasPCLMULQDQ && cpu.X86.HasSSSE3 && cpu.X86.HasSSE41 {
		if cpu.X86.HasVPCLMULQDQ && cpu.X86.HasAVX2 {
			ks = append(ks, wide)
		}
		if cpu.X86.HasAVX2 {
			ks = append(ks, avx2)
		}
		ks = append(ks, sse)
	}
	return append(ks, portable)
}

func (k kernel) sumVector(sums *uint16, n, size int, src *byte, srcStride int) {
	switch k {
	case wide:
		sumWide(sums, n, size, src, srcStride)
	case avx2:
		sumAVX2(sums, n, size, src, srcStride)
	default:
		sumSSE(sums, n, size, src, srcStride)
	}
}

func (k kernel) copyVector(sums *uint16, n, size int, src *byte, srcStride int, dst *byte, dstStride int) {
	switch k {
	case wide:
		copyWide(sums, n, size, src, srcStride, dst, dstStride)
	case avx2:
		copyAVX2(sums, n, size, src, srcStride, dst, dstStride)
	default:
		copySSE(sums, n, size, src, srcStride, dst, dstStride)
	}
}

// fuses reports whether k has the kernels that take the CRC32C too.
func (k kernel) fuses() bool { return k >= avx2 && cpu.X86.HasSSE42 }

func (k kernel) plainVector(out bool, sum uint32, wire, mem *byte, chunks int) uint32 {
	if out {
		return sendPlain(sum, wire, mem, chunks)
	}
	return receivePlain(sum, wire, mem, chunks)
}

func (k kernel) runVector(out bool, sum uint32, r *Run, tuples *byte) (uint32, int, uint64) {
	kernel := receiveAVX2
	switch {
	case out && k == wide:
		kernel = sendWide
	case out:
		kernel = sendAVX2
	case k == wide:
		kernel = receiveWide
	}
	return kernel(sum, &r.Wire[0], &r.Data[0], r.Blocks, r.Size, r.DataStride-r.Size, tuples, r.TupleStride,
		uint64(r.AppTag)<<32, r.RefTag, r.Step, r.Compared, r.Escape)
}
