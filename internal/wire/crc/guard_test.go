package crc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// bitwise is the definition of the CRC, and shares nothing with the kernels.
func bitwise(crc uint16, b []byte) uint16 {
	for _, c := range b {
		for i := 7; i >= 0; i-- {
			feedback := crc>>15 != uint16(c>>i&1)
			crc <<= 1
			if feedback {
				crc ^= 0x8BB7
			}
		}
	}
	return crc
}

func eachKernel(t *testing.T, test func(t *testing.T, k kernel)) {
	for _, k := range supported() {
		t.Run(fmt.Sprint("kernel", k), func(t *testing.T) { test(t, k) })
	}
}

func fill(b []byte, seed uint8) []byte {
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// fenced returns at least n bytes between two pages that fault on any access.
func fenced(t *testing.T, n int) []byte {
	page := os.Getpagesize()
	n = (n + page - 1) / page * page
	all, err := unix.Mmap(-1, 0, n+2*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(all) })
	b := all[page : page+n : page+n]
	protect(t, b, unix.PROT_READ|unix.PROT_WRITE)
	return b
}

func protect(t *testing.T, b []byte, prot int) {
	if err := unix.Mprotect(b, prot); err != nil {
		t.Fatal(err)
	}
}

func TestKnownVectors(t *testing.T) {
	ramp := make([]byte, 256)
	for i := range ramp {
		ramp[i] = byte(i)
	}
	eachKernel(t, func(t *testing.T, k kernel) {
		for _, tc := range []struct {
			name string
			data []byte
			want uint16
		}{
			{"nothing", nil, 0},
			{"check string", []byte("123456789"), 0xD0DB},
			{"4096 zeros", make([]byte, 4096), 0},
			{"512-byte ramp", bytes.Repeat(ramp, 2), 0x4F10},
			{"4096-byte ramp", bytes.Repeat(ramp, 16), 0x8F6D},
			{"512 ones", bytes.Repeat([]byte{0xFF}, 512), 0xE6A1},
			{"4096 ones", bytes.Repeat([]byte{0xFF}, 4096), 0x8B5D},
		} {
			if got, ref := k.checksum(tc.data), bitwise(0, tc.data); got != tc.want || ref != tc.want {
				t.Errorf("%s: kernel %#04x, reference %#04x, want %#04x", tc.name, got, ref, tc.want)
			}
		}
	})
}

func TestChosenKernelIsRight(t *testing.T) {
	block, sum := fill(make([]byte, chunk), 6), []uint16{0}
	CopyBlocks(sum, chunk, make([]byte, chunk), chunk, block, chunk)
	if got, want := Guard(block), bitwise(0, block); got != want || sum[0] != want {
		t.Errorf("got %#04x and %#04x, want %#04x", got, sum[0], want)
	}
}

func TestChecksumAtEveryLength(t *testing.T) {
	data := fill(make([]byte, 2*maxBlock+chunk+1), 1)
	eachKernel(t, func(t *testing.T, k kernel) {
		var want uint16
		for n := range data {
			if got := k.checksum(data[:n]); got != want {
				t.Fatalf("%d bytes: got %#04x, want %#04x", n, got, want)
			}
			want = bitwise(want, data[n:n+1])
		}
	})
}

// The kernels are linear, so being right for each single bit of a block makes
// them right for every block.
func TestEveryBitOfABlockHasItsWeight(t *testing.T) {
	eachKernel(t, func(t *testing.T, k kernel) {
		if k == portable {
			return // its steps are alike wherever they fall
		}
		for _, size := range []int{512, 4096} {
			block, dst, sum := make([]byte, size), make([]byte, size), []uint16{0}
			for bit := range 8 {
				want := bitwise(0, []byte{1 << bit})
				for i := size - 1; i >= 0; i-- {
					block[i] = 1 << bit
					k.copyBlocks(sum, size, dst, size, block, size)
					if got := k.checksum(block); got != want || sum[0] != want {
						t.Fatalf("byte %d bit %d of %d: got %#04x and %#04x, want %#04x", i, bit, size, got, sum[0], want)
					}
					block[i], want = 0, bitwise(want, []byte{0})
				}
			}
		}
	})
}

// place draws n bytes of mem: against either fence, or at any alignment.
func place(t *rapid.T, mem []byte, n int) (from, to int) {
	from = rapid.OneOf(rapid.Just(0), rapid.Just(len(mem)-n), rapid.IntRange(1, 64)).Draw(t, "start")
	return from, from + n
}

func TestChecksumAtAnyAlignmentStaysInBounds(t *testing.T) {
	mem := fill(fenced(t, 4*maxBlock), 2)
	protect(t, mem, unix.PROT_READ)
	eachKernel(t, func(t *testing.T, k kernel) {
		rapid.Check(t, func(t *rapid.T) {
			n := rapid.IntRange(0, 24).Draw(t, "chunks")*chunk + rapid.IntRange(0, chunk-1).Draw(t, "rest")
			from, to := place(t, mem, n)
			if got, want := k.checksum(mem[from:to]), bitwise(0, mem[from:to]); got != want {
				t.Fatalf("got %#04x, want %#04x", got, want)
			}
		})
	})
}

func TestBlocksAtAnyAlignmentStayInBounds(t *testing.T) {
	srcMem, dstMem := fill(fenced(t, 6*maxBlock), 3), fenced(t, 6*maxBlock)
	protect(t, srcMem, unix.PROT_READ)
	eachKernel(t, func(t *testing.T, k kernel) {
		rapid.Check(t, func(t *rapid.T) {
			n, size := rapid.IntRange(1, 5).Draw(t, "n"), rapid.IntRange(1, 8).Draw(t, "chunks")*chunk
			gap := rapid.SampledFrom([]int{0, 8, 1, 67})
			srcStride, dstStride := size+gap.Draw(t, "src gap"), size+gap.Draw(t, "dst gap")
			from, to := place(t, srcMem, (n-1)*srcStride+size)
			src := srcMem[from:to]
			from, to = place(t, dstMem, (n-1)*dstStride+size)

			wantMem := slices.Clone(fill(dstMem, 4))
			want := make([]uint16, n+1) // the last must stay 0
			for i := range n {
				block := src[i*srcStride:][:size]
				copy(wantMem[from+i*dstStride:], block)
				want[i] = bitwise(0, block)
			}
			sums, copySums := make([]uint16, n+1), make([]uint16, n+1)
			k.blocks(sums[:n], size, src, srcStride)
			k.copyBlocks(copySums[:n], size, dstMem[from:to], dstStride, src, srcStride)
			if !slices.Equal(sums, want) || !slices.Equal(copySums, want) {
				t.Fatalf("got %04x and %04x, want %04x", sums, copySums, want)
			}
			if !bytes.Equal(dstMem, wantMem) {
				t.Fatal("the copy wrote something other than the blocks")
			}
		})
	})
}

// whileChanging calls try many times while a guest changes bytes all over mem. That is
// mapped, like a guest's, so the race detector lets it be.
func whileChanging(mem []byte, try func()) {
	var (
		writer  sync.WaitGroup
		over    atomic.Bool
		changes atomic.Int64
	)
	defer writer.Wait()
	defer over.Store(true)
	writer.Go(func() {
		for !over.Load() {
			n := changes.Add(1)
			mem[n*61%int64(len(mem))] = byte(n >> 3)
		}
	})
	for n := 0; n < 500 || changes.Load() < 50000; n++ {
		try()
	}
}

func TestCopySumsWhatItMovedWhileOneSideChanges(t *testing.T) {
	eachKernel(t, func(t *testing.T, k kernel) {
		guest, own := fenced(t, maxBlock)[:chunk], make([]byte, chunk)
		whileChanging(guest, func() {
			var sum [1]uint16
			for _, way := range [][2][]byte{{own, guest}, {guest, own}} {
				if k.copyBlocks(sum[:], chunk, way[0], chunk, way[1], chunk); sum[0] != k.checksum(own) {
					t.Fatal("the sum is that of other bytes")
				}
			}
		})
	})
}

func TestBadGeometryNeverReachesAssembly(t *testing.T) {
	sums, b := make([]uint16, 2), make([]byte, 4*maxBlock)
	for name, call := range map[string]func(){
		"short source":      func() { Blocks(sums, 512, b[:1031], 520) },
		"short copy source": func() { CopyBlocks(sums, 512, b[2048:], 512, b[:1031], 520) },
		"short destination": func() { CopyBlocks(sums, 512, b[:1031], 520, b[2048:], 512) },
		"empty block":       func() { Blocks(sums, 0, b, 512) },
		"odd size":          func() { Blocks(sums, 520, b, 520) },
		"large size":        func() { Blocks(sums, 4608, b, 4608) },
		"negative stride":   func() { Blocks(sums, 512, b, -512) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			call()
		})
	}
}

func BenchmarkCopyBlocks(b *testing.B) {
	const n = 16
	for _, k := range supported() {
		for _, size := range []int{512, 4096} {
			b.Run(fmt.Sprintf("kernel%d/%d", k, size), func(b *testing.B) {
				sums, dst, src := make([]uint16, n), make([]byte, n*(size+8)), fill(make([]byte, n*size), 5)
				b.SetBytes(int64(len(src)))
				for b.Loop() {
					k.copyBlocks(sums, size, dst, size+8, src, size)
				}
			})
		}
	}
}
