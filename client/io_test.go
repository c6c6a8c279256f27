package client_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"testing"
	"testing/iotest"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/testkit/tgttest"
)

func TestDiskKeepsTheContractOfReaderAt(t *testing.T) {
	content := random(1, 1024)
	disk := open(t, start(t, clienttest.Options{Size: int64(len(content))}).URL, nil)
	must(t, errorOf(disk.WriteAt(content, 0)))
	// The section is longer than the disk, so each io.EOF is the Disk's own.
	must(t, iotest.TestReader(struct {
		io.Reader
		io.ReaderAt
	}{io.NewSectionReader(disk, 0, math.MaxInt64), disk}, content))
}

func TestCountsAndErrorsAtTheEdgesOfTheDisk(t *testing.T) {
	disk := open(t, start(t, clienttest.Options{}).URL, nil)
	for _, c := range []struct {
		off               int64
		size, n           int
		readErr, writeErr error
	}{
		{0, 0, 0, nil, nil},
		{7, 0, 0, nil, nil},
		{diskSize + 1, 0, 0, nil, nil},
		{diskSize - 700, 700, 700, nil, nil},
		{diskSize - 700, 701, 700, io.EOF, io.ErrShortWrite},
		{diskSize - 512, 1024, 512, io.EOF, io.ErrShortWrite},
		{diskSize, 1, 0, io.EOF, io.ErrShortWrite},
		{math.MaxInt64, 512, 0, io.EOF, io.ErrShortWrite},
		{-1, 512, 0, block.ErrInvalid, block.ErrInvalid},
		{math.MinInt64, 0, 0, block.ErrInvalid, block.ErrInvalid},
	} {
		data, got := random(byte(c.size), c.size), make([]byte, c.size)
		if n, err := disk.WriteAt(data, c.off); n != c.n || !errors.Is(err, c.writeErr) {
			t.Errorf("%+v: WriteAt gave %d, %v", c, n, err)
		}
		n, err := disk.ReadAt(got, c.off)
		wrappedEOF := errors.Is(errors.Unwrap(err), io.EOF) // callers compare with ==
		if n != c.n || !errors.Is(err, c.readErr) || wrappedEOF || !bytes.Equal(got[:n], data[:n]) {
			t.Errorf("%+v: ReadAt gave %d, %v", c, n, err)
		}
	}
}

func TestBufferLargerThanAnyRequestIsMovedWhole(t *testing.T) {
	const size = block.MaxPayload + 3<<20
	disk := open(t, start(t, clienttest.Options{Size: size}).URL, nil)
	// A period that is no power of two shows any part that is out of place.
	data := bytes.Repeat(random(1, 99991), size/99991+1)[:size-300]
	if n, err := disk.WriteAt(data, 100); n != len(data) || err != nil {
		t.Fatalf("WriteAt gave %d, %v", n, err)
	}
	expect(t, disk, 0, append(append(make([]byte, 100, size), data...), make([]byte, 200)...))

	part, got := data[:3<<20+5], make([]byte, 3<<20+5)
	must(t, errorOf(disk.WriteAtContext(t.Context(), part, 777)))
	must(t, errorOf(disk.ReadAtContext(t.Context(), got, 777)))
	if expect(t, disk, 777, part); !bytes.Equal(got, part) {
		t.Error("a read that can be cancelled gave other bytes")
	}
}

func TestCallsOnOtherBlocksAndReadsDoNotWaitForEachOther(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	tap.hold()
	var results []<-chan error
	for _, c := range []struct {
		call func([]byte, int64) (int, error)
		off  int64
	}{{disk.WriteAt, 0}, {disk.WriteAt, 512}, {disk.ReadAt, 1024}, {disk.ReadAt, 1024}} {
		results = append(results, background(func() error { return errorOf(c.call(make([]byte, 512), c.off)) }))
		tap.next(t)
	}
	tap.release()
	for _, result := range results {
		must(t, <-result)
	}
}

func TestDiscardAndZeroLeaveTheBytesBesideThem(t *testing.T) {
	disk := open(t, start(t, clienttest.Options{}).URL, nil)
	want := random(1, 64<<10)
	must(t, errorOf(disk.WriteAt(want, 0)))
	must(t, disk.Discard(t.Context(), 100, 300))
	must(t, disk.Discard(t.Context(), 4000, 12500))
	clear(want[4096:16384]) // as this target has it
	must(t, disk.Zero(t.Context(), 20000, 10))
	must(t, disk.Zero(t.Context(), 30000, 10000))
	clear(want[20000:20010])
	clear(want[30000:40000])

	for _, r := range [][2]int64{{-512, 1024}, {512, -512}, {0, diskSize + 1}, {512, math.MaxInt64}, {math.MaxInt64, 1}} {
		wantError(t, "Discard", disk.Discard(t.Context(), r[0], r[1]), block.ErrInvalid)
		wantError(t, "Zero", disk.Zero(t.Context(), r[0], r[1]), block.ErrInvalid)
	}
	expect(t, disk, 0, want)
}

func TestDiscardSaysWhenTheLUNHasNone(t *testing.T) {
	disk := open(t, tgttest.Start(t, tgttest.Disk(t, diskSize)).URL(1), nil)
	wantError(t, "Discard", disk.Discard(t.Context(), 0, 4096), errors.ErrUnsupported)
}

func TestReadOnlyDiskRefusesEveryChange(t *testing.T) {
	disk := open(t, start(t, clienttest.Options{}).URL, &client.Options{ReadOnly: true})
	for name, call := range everyCall(context.Background(), disk) {
		want := block.ErrReadOnly
		if name == "ReadAt" || name == "ReadWithTuples" || name == "Flush" {
			want = nil
		}
		wantError(t, name, call(), want)
	}
}

func TestWholeBlockChangeWaitsForAWriteToPartOfIt(t *testing.T) {
	tap := startTap(t, start(t, clienttest.Options{}).TCPURL)
	disk := open(t, tap.URL, nil)
	for _, change := range []string{"WriteAt", "WriteWithTuples", "Zero", "Discard"} {
		must(t, errorOf(disk.WriteAt(random(1, 512), 0)))
		tap.hold()
		partial := background(func() error { return errorOf(disk.WriteAt([]byte("x"), 0)) })
		tap.next(t) // it has read the old bytes, which it must not bring back
		whole := background(everyCall(context.Background(), disk)[change])
		<-briefly(t).Done()
		tap.release()
		must(t, errors.Join(<-partial, <-whole))
		expect(t, disk, 0, make([]byte, 512))
	}
}
