// Package tupleio reads and writes a block device with an application's own tuples,
// through io_uring's PI attribute. That takes Linux 7 and a device with integrity.
// Older kernels ignore the tuples.
package tupleio

import (
	"encoding/binary"
	"io"
	"os"
	"runtime"

	"github.com/iserctl/iserctl/internal/host/uring"
)

// Device is a block device that was opened with O_DIRECT.
type Device struct{ File *os.File }

// Write writes whole blocks and their tuples.
func (d Device) Write(lba uint64, blockSize int, data, tuples []byte) error {
	return d.transfer(uring.OpWrite, lba, blockSize, data, tuples)
}

// Read fills data and tuples.
func (d Device) Read(lba uint64, blockSize int, data, tuples []byte) error {
	return d.transfer(uring.OpRead, lba, blockSize, data, tuples)
}

func (d Device) transfer(op uring.Op, lba uint64, blockSize int, data, tuples []byte) error {
	const attributeLen, attributePI = 32, 1
	memory, err := uring.NewBuffer(len(data) + len(tuples) + attributeLen)
	if err != nil {
		return err
	}
	defer memory.Free() //nolint:errcheck // it is what NewBuffer returned
	ownTuples := memory[copy(memory, data):]
	attribute := ownTuples[copy(ownTuples, tuples):]

	// This is struct io_uring_attr_pi. Its checks do not reach a ublk server.
	binary.NativeEndian.PutUint32(attribute[4:], uint32(len(tuples)))
	binary.NativeEndian.PutUint64(attribute[8:], ownTuples.Address())
	binary.NativeEndian.PutUint64(attribute[16:], lba)
	e := uring.Entry{Op: op, FD: int32(d.File.Fd()), Off: lba * uint64(blockSize), Address: memory.Address(), Len: uint32(len(data))}
	binary.NativeEndian.PutUint64(e.Tail[0:], attribute.Address())
	binary.NativeEndian.PutUint64(e.Tail[8:], attributePI)
	if err = run(&e); err == nil && op == uring.OpRead {
		copy(data, memory)
		copy(tuples, ownTuples)
	}
	return err
}

func run(e *uring.Entry) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ring, err := uring.New(1)
	if err != nil {
		return err
	}
	defer ring.Close()
	n, err := ring.Do(e)
	if err == nil && n != int(e.Len) {
		return io.ErrUnexpectedEOF
	}
	return err
}
