//go:build isal

package main

import (
	"bytes"
	"crypto/rand"
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
)

const (
	// runLen is the data of one Insert or Strip.
	runLen = 1 << 20
	// frameLen is the data that one call takes where there is a CRC32C, as for an iWARP frame.
	frameLen = 32 << 10
)

// contest is one job, done by pi and by ISA-L. Each does it that many times.
type contest struct {
	name       string
	bytes      int // of data, in one job
	ours, isal func(times int)
	// agree reports whether the two gave the same answer, once both have run.
	agree func() bool
}

func contests() []contest {
	return []contest{
		guardContest(512), guardContest(4096),
		insertContest(512), insertContest(4096),
		stripContest(512), stripContest(4096),
		frameContest(512, true), frameContest(4096, true),
		frameContest(512, false), frameContest(4096, false),
	}
}

func guardContest(size int) contest {
	block := random(size)
	var ours, isal uint16
	return contest{
		name:  fmt.Sprintf("guard of %d B", size),
		bytes: size,
		ours: func(times int) {
			for range times {
				ours = pi.Guard(block)
			}
		},
		isal:  func(times int) { isal = isalGuard(block, times) },
		agree: func() bool { return ours == isal },
	}
}

func insertContest(size int) contest {
	r := newRun(size)
	return contest{
		name:  fmt.Sprintf("insert 1 MiB, %d B blocks", size),
		bytes: runLen,
		ours: func(times int) {
			for range times {
				pi.Insert(r.params, r.wire, r.data)
			}
		},
		isal:  func(times int) { isalCopy(r.guards, size, r.wire, r.data, times) },
		agree: r.consistent,
	}
}

func stripContest(size int) contest {
	r := newRun(size)
	pi.Insert(r.params, r.wire, r.data)
	var res pi.Result
	return contest{
		name:  fmt.Sprintf("strip 1 MiB, %d B blocks", size),
		bytes: runLen,
		ours: func(times int) {
			for range times {
				res = pi.Strip(r.params, r.data, r.wire)
			}
		},
		isal:  func(times int) { isalCopy(r.guards, size, r.data, r.wire, times) },
		agree: func() bool { return res.Verified == len(r.guards) && r.consistent() },
	}
}

// frameContest is the work of an iWARP connection: an insert or a strip, and the wire's CRC32C.
func frameContest(size int, out bool) contest {
	r := newRun(size)
	pi.Insert(r.params, r.wire, r.data)
	name, verified := "insert", 0
	if !out {
		name, verified = "strip", len(r.guards)
	}
	var (
		view       wirebuf.View
		res        pi.Result
		ours, isal uint32
	)
	frame := frameLen / size * (size + pi.TupleLen)
	return contest{
		name:  fmt.Sprintf("%s and CRC32C, %d B", name, size),
		bytes: runLen,
		ours: func(times int) {
			for range times {
				if err := view.Reset([][]byte{r.data}, 0, nil, &pi.Signature{Params: r.params, Wire: true}); err != nil {
					panic(err)
				}
				ours = 0
				for off := 0; off < len(r.wire); off += frame {
					if out {
						ours = view.GatherSum(r.wire[off:][:frame], off, ours)
					} else {
						ours = view.PlaceSum(r.wire[off:][:frame], off, ours)
					}
				}
				res = view.Finish()
			}
		},
		isal:  func(times int) { isal = isalFrames(r.guards, size, r.wire, r.data, out, times) },
		agree: func() bool { return ours == isal && res.Verified == verified && r.consistent() },
	}
}

// run is the memory that both contenders use, so that neither is luckier in
// its alignment or its cache sets.
type run struct {
	params     pi.Params
	data, wire []byte
	guards     []uint16 // ISA-L's
}

func newRun(size int) *run {
	blocks := runLen / size
	return &run{
		params: pi.Params{Type: pi.Type1, BlockSize: size, Check: pi.FieldGuard | pi.FieldRefTag},
		data:   random(runLen),
		wire:   make([]byte, runLen+blocks*pi.TupleLen),
		guards: make([]uint16, blocks),
	}
}

// consistent reports whether the wire holds the data, with ISA-L's guards.
func (r *run) consistent() bool {
	size := r.params.BlockSize
	for i, guard := range r.guards {
		block := r.wire[i*(size+pi.TupleLen):]
		if !bytes.Equal(block[:size], r.data[i*size:][:size]) || pi.DecodeTuple(block[size:]).Guard != guard {
			return false
		}
	}
	return true
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
