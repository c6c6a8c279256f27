package nbd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/iserctl/iserctl/block"
)

func TestWriteThenReadOnTheWire(t *testing.T) {
	r, data := newRig(t, plain), noise(1, 1024)
	c := r.client()
	c.send(unhex("25609513 0000 0001 0102030405060708 0000000000000600 00000400"), data)
	c.expect(unhex("67446698 00000000 0102030405060708"))
	if !bytes.Equal(r.disk.bytes(0x600, 1024), data) {
		t.Error("the disk does not hold the data at 0x600")
	}
	c.send(unhex("25609513 0000 0000 f1f2f3f4f5f6f7f8 0000000000000800 00000200"))
	c.expect(unhex("67446698 00000000 f1f2f3f4f5f6f7f8"), data[512:])
}

func TestCommandsAndFlagsReachTheDisk(t *testing.T) {
	for _, tc := range []struct {
		name string
		send []byte
		want block.Request
	}{
		{"write with FUA", append(request(1, 1, 7, 512, 512), make([]byte, 512)...), block.Request{Op: block.OpWrite, FUA: true, Off: 512, Size: 512}},
		{"read ignores FUA", request(1, 0, 7, 0, 512), block.Request{Op: block.OpRead, Size: 512}},
		{"flush ignores FUA", request(1, 3, 7, 0, 0), block.Request{Op: block.OpFlush}},
		{"trim", request(0, 4, 7, 512, 1024), block.Request{Op: block.OpTrim, Off: 512, Size: 1024}},
		{"trim with FUA", request(1, 4, 7, 0, 1<<20), block.Request{Op: block.OpTrim, FUA: true, Size: 1 << 20}},
		{"zeroes", request(0, 6, 7, 0, 512), block.Request{Op: block.OpWriteZeroes, Size: 512}},
		{"zeroes with FUA and no hole", request(3, 6, 7, 0, 512), block.Request{Op: block.OpWriteZeroes, FUA: true, NoHole: true, Size: 512}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, plain)
			c := r.client()
			c.send(tc.send)
			c.expect(reply(0, 7))
			if got := r.disk.requests(); !reflect.DeepEqual(got, []block.Request{tc.want}) {
				t.Errorf("the disk got %+v, want %+v", got, tc.want)
			}
		})
	}
}

func TestTrimAndZeroesMayExceedThePayloadLimit(t *testing.T) {
	g := sized(3 << 40)
	for _, cmd := range []uint16{4, 6} {
		h := header{cmd: cmd, off: 3<<40 - 0xfffffe00, size: 0xfffffe00}
		if req, st := h.check(&g, terms{}); st != 0 || req.Off+req.Size != g.Size {
			t.Errorf("command %d: check() = %+v, %d", cmd, req, st)
		}
	}
}

func TestBadRequestIsRefusedAndTheStreamGoesOn(t *testing.T) {
	const eperm, einval, enospc, end = 1, 22, 28, 1 << 20
	readOnly, bare, large := plain, block.Geometry{Size: end, BlockSize: 4096}, sized(40<<20)
	readOnly.ReadOnly = true
	for _, tc := range []struct {
		name       string
		geometry   block.Geometry
		flags, cmd uint16
		off        uint64
		size       uint32
		errno      uint32
	}{
		{"unknown command", plain, 0, 0x7fff, 0, 512, einval},
		{"cache", plain, 0, 5, 0, 512, einval},
		{"block status", plain, 0, 7, 0, 512, einval},
		{"unknown flag", plain, 0x8000, 0, 0, 512, einval},
		{"no hole on a write", plain, 2, 1, 0, 512, einval},
		{"fast zero", plain, 0x10, 6, 0, 512, einval},
		{"unaligned offset", plain, 0, 0, 256, 512, einval},
		{"unaligned length", plain, 0, 1, 0, 513, einval},
		{"unaligned to 4096", bare, 0, 1, 512, 4096, einval},
		{"unaligned trim", plain, 0, 4, 1, 512, einval},
		{"empty read", plain, 0, 0, 0, 0, einval},
		{"empty write", plain, 0, 1, 0, 0, einval},
		{"flush with a range", plain, 0, 3, 0, 512, einval},
		{"read past the end", plain, 0, 0, end - 512, 1024, einval},
		{"trim past the end", plain, 0, 4, end, 512, einval},
		{"write past the end", plain, 0, 1, end - 512, 1024, enospc},
		{"zeroes past the end", plain, 0, 6, end, 512, enospc},
		{"range that wraps", plain, 0, 1, 1<<64 - 512, 1024, enospc},
		{"offset that is negative when signed", plain, 0, 0, 1 << 63, 512, einval},
		{"read over 32 MiB", large, 0, 0, 0, 32<<20 + 512, einval},
		{"write over 32 MiB", large, 0, 1, 0, 32<<20 + 512, einval},
		{"trim not offered", bare, 0, 4, 0, 4096, einval},
		{"zeroes not offered", bare, 0, 6, 0, 4096, einval},
		{"write on read-only", readOnly, 0, 1, 0, 512, eperm},
		{"trim on read-only", readOnly, 0, 4, 0, 512, eperm},
		{"zeroes on read-only", readOnly, 0, 6, 0, 512, eperm},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, tc.geometry)
			c := r.client()
			c.send(request(tc.flags, tc.cmd, 9, tc.off, tc.size))
			if tc.cmd == 1 && tc.size > 0 {
				c.send(make([]byte, tc.size))
			}
			c.expect(reply(tc.errno, 9))
			c.expectAlive()
			if got := r.disk.requests(); len(got) != 1 {
				t.Errorf("the disk got %+v, want only the flush", got)
			}
		})
	}
}

func TestDiskErrorBecomesAnErrnoWithoutData(t *testing.T) {
	for err, errno := range map[error]uint32{
		block.ErrReadOnly: 1, errors.New("bad guard"): 5, fmt.Errorf("thin: %w", block.ErrNoSpace): 28, block.ErrShutdown: 108,
	} {
		r := newRig(t, plain)
		c := r.client()
		r.disk.set(func() { r.disk.failure = err })
		c.send(read(1, 0, 4096))
		c.expect(reply(errno, 1))
		r.disk.set(func() { r.disk.failure = nil })
		c.expectAlive()
	}
}

func TestDiskThatWillNotLendFailsOnlyTheRequest(t *testing.T) {
	r := newRig(t, plain)
	r.disk.set(func() { r.disk.borrowErr = block.ErrShutdown })
	c := r.client()
	c.send(write(1, 0, noise(1, 64<<10)), read(2, 0, 512))
	c.expect(reply(108, 1), reply(108, 2))
	c.expectAlive()
}

func TestLargestRequestWorks(t *testing.T) {
	c, data := newRig(t, sized(33<<20)).client(), noise(1, 32<<20)
	c.send(write(1, 512, data))
	c.expect(reply(0, 1))
	c.send(read(2, 512, 32<<20))
	c.expect(reply(0, 2), data)
}

func TestGrowthReachesAConnectedClient(t *testing.T) {
	r := newRig(t, plain)
	c := r.client()
	c.send(read(1, 1<<20, 512))
	c.expect(reply(22, 1))
	r.disk.grow(2 << 20)
	c.send(read(2, 1<<20, 512))
	c.expect(reply(0, 2), make([]byte, 512))
}

func TestWrongMagicClosesAfterTheEarlierReplies(t *testing.T) {
	r := newRig(t, plain)
	c := r.client()
	c.send(flush(1), unhex("21e41c71"), flush(2)[4:], flush(3))
	c.expect(reply(0, 1))
	c.expectClosed()
	r.expectDrop(errProtocol)
}

func TestDisconnectFinishesPendingRequestsAndGetsNoReply(t *testing.T) {
	r := newRig(t, plain)
	r.disk.hold()
	c := r.client()
	c.send(write(1, 0, noise(1, 512)), request(0, 2, 2, 0, 0), flush(3))
	r.disk.awaitStarted(1)
	r.disk.release()
	c.expect(reply(0, 1))
	c.expectClosed()
}

func TestWaitingRequestsShareOneKick(t *testing.T) {
	r := newRig(t, plain)
	c := r.client()
	var batch [][]byte
	for i := range uint64(128) {
		batch = append(batch, read(i, 512*i, 512))
	}
	c.send(batch...)
	c.expectReplies(128, 512)
	r.disk.set(func() {
		if r.disk.kicks != 1 {
			t.Errorf("%d kicks, want 1", r.disk.kicks)
		}
	})
}

func TestRequestIsKickedWhileTheNextIsUnfinished(t *testing.T) {
	for _, sent := range []int{10, 28, 100} {
		c, next := newRig(t, plain).client(), write(2, 0, noise(1, 512))
		c.send(flush(1), next[:sent])
		c.expect(reply(0, 1))
		c.send(next[sent:])
		c.expect(reply(0, 2))
	}
}

func TestRequestsAreKickedBeforeWaitingForMemory(t *testing.T) {
	r := newRig(t, plain)
	r.disk.set(func() { r.disk.memory = 4096 })
	c := r.client()
	c.send(read(0, 0, 4096), read(1, 0, 4096), read(2, 0, 4096))
	c.expectReplies(3, 4096)
}

func TestRequestsPastTheLimitWaitTheirTurn(t *testing.T) {
	r := newRig(t, plain)
	r.disk.hold()
	c := r.client()
	var batch [][]byte
	for i := range uint64(1000) {
		batch = append(batch, flush(i))
	}
	c.send(batch...)
	r.disk.awaitStarted(256)
	if n := len(r.disk.requests()); n != 256 {
		t.Errorf("the disk has %d requests, want 256", n)
	}
	r.disk.release()
	c.expectReplies(1000, 0)
}

func TestLargeWritesBypassTheReadBufferAndStartOneByOne(t *testing.T) {
	const size = 512 << 10
	disk := newTestDisk(t, plain)
	disk.hold()
	c := &conn{disk: disk, ctx: context.Background()}
	in := newReceiver(c, newReplier(c))

	// The input never runs dry, so nobody calls Idle.
	stream, copied := append(write(0, 0, noise(1, size)), write(1, size, noise(2, size))...), 0
	for len(stream) > 0 {
		first, second := in.Space()
		direct := copy(first, stream)
		buffered := copy(second, stream[direct:])
		_, err := in.Received(direct + buffered)
		must(t, err)
		stream, copied = stream[direct+buffered:], copied+buffered
	}
	disk.set(func() {
		if copied > 8<<10 || disk.kicks != 2 {
			t.Errorf("%d bytes went through the read buffer, with %d kicks", copied, disk.kicks)
		}
		disk.started = nil // there is no socket to answer on
		clear(disk.lent)
	})
}
