package nbd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/block"
)

// counted puts the 32-bit length of the parts before them.
func counted(parts ...[]byte) []byte {
	data := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func option(number int, data ...[]byte) []byte {
	return append(unhex(optionHex, fmt.Sprintf("%08x", number)), counted(data...)...)
}

func optionReply(number, kind int, data ...[]byte) []byte {
	return append(unhex(answerHex, fmt.Sprintf("%08x %08x", number, kind)), counted(data...)...)
}

func queries(export string, names ...string) []byte {
	b := binary.BigEndian.AppendUint32(counted([]byte(export)), uint32(len(names)))
	for _, name := range names {
		b = append(b, counted([]byte(name))...)
	}
	return b
}

func blockStatus(flags uint16, cookie, off uint64, size uint32) []byte {
	return request(flags, 7, cookie, off, size)
}

// chunk is the only one of its reply.
func chunk(kind uint16, cookie uint64, payload ...[]byte) []byte {
	return append(unhex(fmt.Sprintf("668e33ef 0001 %04x %016x", kind, cookie)), counted(payload...)...)
}

func dataChunk(cookie, off uint64, data []byte) []byte {
	return chunk(1, cookie, binary.BigEndian.AppendUint64(nil, off), data)
}

func statusChunk(cookie uint64, descriptors string) []byte {
	return chunk(5, cookie, unhex("00000001", descriptors))
}

func errorPayload(errno uint32, message string) []byte {
	return append(unhex(fmt.Sprintf("%08x %04x", errno, len(message))), message...)
}

// The options and replies that take a greeted client to structured replies and base:allocation.
var (
	structuredOptions = slices.Concat(option(8), option(10, queries("", "base:allocation")))
	structuredReplies = slices.Concat(optionReply(8, 1), optionReply(10, 4, unhex("00000001"), []byte("base:allocation")), optionReply(10, 1))
)

// structured returns a client that has those, and may send requests.
func (r *rig) structured() *script {
	r.t.Helper()
	c := r.greeted()
	c.send(structuredOptions, option(1))
	c.expect(structuredReplies)
	c.take(10)
	return c
}

// badBlock is an error of a Disk.
type badBlock uint64

func (badBlock) Error() string      { return "text from the target" }
func (badBlock) Unwrap() error      { return block.ErrProtection }
func (b badBlock) BadBlock() uint64 { return uint64(b) }

func TestStructuredRepliesBringDF(t *testing.T) {
	r, data := filled(t, 1<<20)
	c := r.greeted()
	c.send(option(8), option(1), request(4, 0, 7, 512, 1024))
	c.expect(optionReply(8, 1), unhex("0000000000100000 01ed"), dataChunk(7, 512, data[512:1536]))
	c.expectAlive()

	simple := r.client()
	simple.send(request(4, 0, 7, 512, 1024))
	simple.expect(reply(22, 7))
}

func TestContextIsListedAndSelectedByTheRightQueries(t *testing.T) {
	c := newRig(t, thin).greeted()
	c.send(option(8))
	c.expect(optionReply(8, 1))
	for _, tc := range []struct {
		names            []string
		listed, selected bool
	}{
		{nil, true, false},
		{[]string{"base:"}, true, false},
		{[]string{"qemu:allocation-depth", "base:allocation", "base:allocation"}, true, true},
		{[]string{"", "base", "base:alloc", "base:allocation2", "x:"}, false, false},
	} {
		c.send(option(9, queries("", tc.names...)), option(10, queries("", tc.names...)))
		if tc.listed {
			c.expect(optionReply(9, 4, unhex("00000000"), []byte("base:allocation")))
		}
		c.expect(optionReply(9, 1))
		if tc.selected {
			c.expect(optionReply(10, 4, unhex("00000001"), []byte("base:allocation")))
		}
		c.expect(optionReply(10, 1))
	}
}

func TestBlockStatusNeedsTheLastSelection(t *testing.T) {
	r := newRig(t, thin)
	for _, last := range [][]byte{queries(""), queries("other", "base:allocation"), {0}} {
		c := r.greeted()
		c.send(structuredOptions, option(10, last), option(1), blockStatus(0, 1, 0, 512))
		c.expect(structuredReplies)
		c.take(16)
		c.take(int(binary.BigEndian.Uint32(c.take(4))) + 10)
		c.expect(chunk(0x8001, 1, errorPayload(22, "")))
	}
	c := r.client()
	c.send(blockStatus(0, 1, 0, 512))
	c.expect(reply(22, 1))
}

func TestBlockStatusDescribesTheRange(t *testing.T) {
	g := thin
	g.ReadOnly = true
	r := newRig(t, g)
	r.disk.set(func() { copy(r.disk.data[8192:], noise(1, 12288)) })
	c := r.structured()
	for _, tc := range []struct {
		flags     uint16
		off, size uint32
		want      string
	}{
		{0, 0, 32768, "00002000 00000003 00003000 00000000 00003000 00000003"},
		{0, 8192, 512, "00000200 00000000"},
		{8, 4096, 32768, "00001000 00000003"},
		{0, 32768, 1<<20 - 32768, "00080000 00000003"}, // as far as the room for 128 reaches
	} {
		c.send(blockStatus(tc.flags, 1, uint64(tc.off), tc.size))
		c.expect(statusChunk(1, tc.want))
	}
}

func TestHoleIsZeroOnlyIfTheDiskSaysSo(t *testing.T) {
	got := new(extentRoom).encode(1, []block.Extent{{Size: 512, Hole: true}, {Size: 512, Zero: true}, {Size: 0xfffff000}})
	if want := statusChunk(1, "00000200 00000001 00000200 00000002 fffff000 00000000"); !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestDiskWithoutAMapIsAllData(t *testing.T) {
	c := newRig(t, plain).structured()
	c.send(blockStatus(0, 1, 512, 8192))
	c.expect(statusChunk(1, "00002000 00000000"))
}

func TestRefusedReadOrBlockStatusGetsAnErrorChunk(t *testing.T) {
	c := newRig(t, thin).structured()
	for _, bad := range [][]byte{
		read(1, 1, 512), read(1, 1<<20, 512), request(8, 0, 1, 0, 512),
		blockStatus(0, 1, 0, 0), blockStatus(0, 1, 0, 100), blockStatus(0, 1, 512, 1<<20), blockStatus(4, 1, 0, 512),
	} {
		c.send(bad)
		c.expect(chunk(0x8001, 1, errorPayload(22, "")))
	}
}

func TestErrorNamesItsBlockIfThatIsInTheRequest(t *testing.T) {
	const failed = "a block failed its protection check"
	at := func(lba int) []byte {
		return chunk(0x8002, 1, errorPayload(5, fmt.Sprintf("%s (LBA %d, offset %d)", failed, lba, 512*lba)), unhex(fmt.Sprintf("%016x", 512*lba)))
	}
	r := newRig(t, thin)
	c := r.structured()
	for _, tc := range []struct {
		err           error
		request, want []byte
	}{
		{badBlock(2), read(1, 1024, 1024), at(2)},
		{fmt.Errorf("read: %w", badBlock(3)), read(1, 1024, 1024), at(3)},
		{badBlock(3), write(1, 1024, make([]byte, 1024)), at(3)},
		{badBlock(1), read(1, 1024, 1024), chunk(0x8001, 1, errorPayload(5, failed))},
		{badBlock(4), read(1, 1024, 1024), chunk(0x8001, 1, errorPayload(5, failed))},
		{badBlock(1<<55 + 2), read(1, 1024, 1024), chunk(0x8001, 1, errorPayload(5, failed))},
		{badBlock(0), flush(1), reply(5, 1)},
		{errors.New("text from the target"), blockStatus(0, 1, 0, 512), chunk(0x8001, 1, errorPayload(5, "the disk failed the request"))},
	} {
		r.disk.set(func() { r.disk.failure = tc.err })
		c.send(tc.request)
		c.expect(tc.want)
	}
}

func TestFastZeroReachesADiskThatHeedsIt(t *testing.T) {
	r := newRig(t, thin)
	c := r.client()
	c.send(request(16, 6, 1, 0, 512))
	if c.expect(reply(0, 1)); !r.disk.requests()[0].FastZero {
		t.Error("the disk did not get the flag")
	}
	r.disk.set(func() { r.disk.failure = block.ErrSlowZero })
	c.send(request(16, 6, 2, 0, 512))
	c.expect(reply(95, 2))

	c = newRig(t, plain).client()
	c.send(request(16, 6, 3, 0, 512))
	c.expect(reply(22, 3))
}

func TestSlowClientGetsItsStructuredRepliesWhole(t *testing.T) {
	const size = 1 << 20
	for _, taken := range []int{1, 27, 28 + pieceLen + 5} {
		r, data := filled(t, 2*size)
		c := r.structured()
		c.send(read(0, 512, size))
		first := c.take(taken)
		c.send(blockStatus(0, 1, 0, 4096))
		r.contend()
		want := slices.Concat(dataChunk(0, 512, data[512:][:size]), statusChunk(1, "00001000 00000000"))
		if !bytes.Equal(append(first, c.take(len(want)-taken)...), want) {
			t.Errorf("the replies are wrong after a pause at %d", taken)
		}
	}
}

func TestQemuAndLibnbdReadTheMap(t *testing.T) {
	r := newRig(t, thin)
	r.disk.set(func() { copy(r.disk.data[65536:], noise(1, 8192)) })
	fields := func(out []byte) string { return strings.Join(strings.Fields(string(out)), " ") }
	if got := fields(run(t, "nbdinfo", "--map", r.uri())); got != "0 65536 3 hole,zero 65536 8192 0 data 73728 974848 3 hole,zero" {
		t.Errorf("nbdinfo saw %s", got)
	}
	if got := fields(run(t, "qemu-img", "map", "-f", "raw", r.uri())); !strings.Contains(got, "File 0x10000 0x2000 0x10000 ") || strings.Count(got, "0x") != 3 {
		t.Errorf("qemu-img saw %s", got)
	}
	run(t, "nbdinfo", "--can", "df", r.uri())
	run(t, "qemu-io", "-f", "raw", "--discard=unmap", "-c", "write -z -u -n 0 64k", r.uri())
	if !slices.ContainsFunc(r.disk.requests(), func(r block.Request) bool { return r.FastZero && !r.NoHole }) {
		t.Error("qemu-io's fast zero did not reach the disk")
	}
}

func TestQemuAndLibnbdTakeAnErrorOffset(t *testing.T) {
	r := newRig(t, thin)
	run(t, "qemu-io", "-f", "raw", "-c", "write 0 4k", r.uri())
	r.disk.set(func() { r.disk.failure = badBlock(3) })

	qemu := exec.Command("qemu-io", "-f", "raw", "--trace", "nbd_receive_structured_reply_chunk", "-c", "read 0 4k", "-c", "write 0 4k", r.uri())
	if out, _ := qemu.CombinedOutput(); bytes.Count(out, []byte("failed: Input/output error")) != 2 || bytes.Count(out, []byte("type = 32770")) != 2 {
		t.Errorf("qemu-io printed:\n%s", out)
	}
	libnbd := exec.Command("nbdcopy", "--verbose", "--no-extents", r.uri(), "-")
	if out, _ := libnbd.CombinedOutput(); !bytes.Contains(out, []byte("protection check (LBA 3, offset 1536)")) {
		t.Errorf("nbdcopy printed:\n%s", out)
	}
}
