// Package wirebuf shows memory as the byte stream that it is on the wire. It is
// the software signature engine: it inserts, strips, passes and checks tuples
// while it copies, as an adapter would, and it tracks which bytes have arrived.
package wirebuf

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/pi"
)

// View is the wire's view of one transfer's memory. One use is Reset, calls of
// either Gather or Place, and Finish. The stream may be cut anywhere, and the
// cuts may come in any order, overlap and repeat. Cuts in order are the fastest.
//
// The zero value is ready. A View keeps its bookkeeping from use to use, so it
// allocates only for a transfer larger than any before. It is not safe for
// concurrent use.
type View struct {
	mem    scatter
	tuples scatter // the caller's if the layout is Separate, or side once a DataOnly one is inbound
	sig    pi.Signature
	length int

	// The bytes that one block takes up. Both are 0 without a signature.
	memStride, wireStride int
	run                   crc.Run // the blocks that were last moved with a CRC32C

	inbound bool   // Place was called
	side    []byte // the tuples that were stripped, in case they are needed again
	cut     []byte // the wire form of the block that is arriving in parts
	arrived coverage

	leaving []byte // the block that is being gathered in parts, and its tuple
	held    int    // that block's index plus 1, or 0

	// Blocks below settled are counted in result, or have their generated tuple.
	settled int
	result  pi.Result
	// deferred leaves all further settling to Finish. Otherwise a peer could buy
	// a pass over the whole transfer with each byte that it repeats.
	deferred bool
}

// Reset starts a use. It copies the list and sig, and borrows the bytes until
// Finish. offset skips that many bytes of data[0], and blocks may straddle
// elements. tuples is the second buffer of a pi.Separate layout, and
// moreTuples continues it. A zero sig makes a plain scatter list. After an error
// the View is empty.
func (v *View) Reset(data [][]byte, offset int, tuples []byte, sig *pi.Signature, moreTuples ...[]byte) error {
	v.release()
	err := v.mem.reset(data, offset)
	if err == nil && sig.Active() {
		err = v.protect(tuples, moreTuples, sig)
	}
	if err != nil {
		v.release()
		return err
	}
	v.length = sig.WireLen(v.mem.size)
	return nil
}

func (v *View) protect(tuples []byte, moreTuples [][]byte, sig *pi.Signature) error {
	if err := sig.Validate(); err != nil {
		return err
	}
	v.sig, v.memStride, v.wireStride = *sig, sig.BlockSize, sig.BlockSize
	if sig.Wire {
		v.wireStride += pi.TupleLen
	}
	switch sig.Memory {
	case pi.DataOnly:
	case pi.Interleaved:
		v.memStride += pi.TupleLen
	case pi.Separate:
		v.tuples.add(tuples)
		for _, b := range moreTuples {
			v.tuples.add(b)
		}
		if blocks := v.mem.size / v.memStride; v.tuples.size < blocks*pi.TupleLen {
			return fmt.Errorf("%d blocks need %d bytes of tuples, not %d", blocks, blocks*pi.TupleLen, v.tuples.size)
		}
	default:
		return fmt.Errorf("unknown memory layout %d", sig.Memory)
	}
	if v.mem.size%v.memStride != 0 {
		return fmt.Errorf("%d bytes of protected memory are not whole blocks of %d", v.mem.size, v.memStride)
	}
	v.planRuns()
	return nil
}

// Len returns the length of the stream, with tuples if the wire has them.
func (v *View) Len() int { return v.length }

// Filled returns the wire bytes placed, from 0 up to the first hole. Read it
// before Finish.
func (v *View) Filled() int { return v.arrived.filled }

// Finish ends the use, drops the references to memory and leaves the View empty.
//
// After Place, the result covers the whole blocks below Filled, and only those are
// sure to have a generated tuple. Cuts in order are checked as they came, whatever a
// guest has done to the memory since; others as they are in memory now. After Gather
// alone it covers the blocks up to the last one touched, each once. It is zero if
// the source has no tuples.
func (v *View) Finish() pi.Result {
	if v.deferred {
		v.settleArrived()
	}
	res := v.result
	v.release()
	return res
}

func (v *View) release() {
	v.mem.release()
	v.tuples.release()
	v.arrived.reset()
	v.run.Wire, v.run.Data, v.run.Tuples = nil, nil, nil
	v.length, v.memStride, v.wireStride, v.held = 0, 0, 0, 0
	v.settled, v.result, v.inbound, v.deferred = 0, pi.Result{}, false, false
}

// mustContain backs up the caller's check, so that its mistake cannot reach
// memory outside the transfer.
func (v *View) mustContain(off, n int) {
	if off < 0 || off > v.length-n {
		panic(fmt.Sprintf("wirebuf: %d bytes at %d are outside a stream of %d", n, off, v.length))
	}
}
