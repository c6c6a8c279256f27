package nbd

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/mem"
)

// arenaDisk lends as a LUN does: from 48 MiB, in arrival order.
type arenaDisk struct {
	*testDisk
	arena *mem.Arena
}

func (d arenaDisk) TryBorrow(n int) []byte { return d.note(d.arena.TryGet(n)) }

func (d arenaDisk) Borrow(ctx context.Context, n int) ([]byte, error) {
	buf, err := d.arena.Get(ctx, n)
	return d.note(buf), err
}

func (d arenaDisk) note(buf []byte) []byte {
	if buf != nil {
		d.set(func() { d.lent[&buf[0]] = false })
	}
	return buf
}

func (d arenaDisk) Return(buf []byte) {
	d.set(func() { delete(d.lent, &buf[0]) })
	d.arena.Put(buf)
}

// filled returns a server whose disk holds noise, and has memory for size bytes.
func filled(t *testing.T, size int, tune ...func(*Server)) (*rig, []byte) {
	r, data := newRig(t, sized(int64(size)), append(tune, smallBuffers)...), noise(1, size)
	r.disk.set(func() { r.disk.memory = copy(r.disk.data, data) })
	return r, data
}

// contend has another client ask for all of the memory.
func (r *rig) contend() {
	r.t.Helper()
	size := len(r.disk.data)
	other := r.client()
	other.send(read(0, 0, uint32(size)))
	other.expectReplies(1, size)
	other.Close()
}

// expectReads takes the replies to reads of size bytes, one after the other on the disk, in any order.
func (c *script) expectReads(data []byte, size int, cookies ...uint64) {
	c.t.Helper()
	for len(cookies) > 0 {
		header := c.take(16)
		cookie := binary.BigEndian.Uint64(header[8:])
		i := slices.Index(cookies, cookie)
		if i < 0 || !bytes.Equal(header, reply(0, cookie)) {
			c.t.Fatalf("unexpected reply %x", header)
		}
		c.expect(data[int(cookie)*size:][:size])
		cookies = slices.Delete(cookies, i, i+1)
	}
}

// Without shedding these waits have no end, so a busy machine cannot pass for a stall.
func TestStalledClientsHoldUpNobody(t *testing.T) {
	reads := func(n int, size uint32) func(*script) {
		return func(c *script) { c.send(bytes.Repeat(read(1, 0, size), n)) }
	}
	stopInWrite := func(size uint32) func(*script) {
		return func(c *script) { c.send(request(0, 1, 1, 0, size), make([]byte, 100)) }
	}
	for name, tc := range map[string]struct {
		clients int
		stall   func(*script)
	}{
		"200 reads of 1 MiB":          {1, reads(200, 1<<20)},
		"60 with 200 reads of 1 MiB":  {60, reads(200, 1<<20)},
		"4 with reads of 32 MiB":      {4, reads(8, block.MaxPayload)},
		"60 in a write of 1 MiB":      {60, stopInWrite(1 << 20)},
		"4 in a write of 32 MiB":      {4, stopInWrite(block.MaxPayload)},
		"4 in a write behind replies": {4, func(c *script) { reads(16, 1<<20)(c); stopInWrite(block.MaxPayload)(c) }},
	} {
		t.Run(name, func(t *testing.T) {
			arena, err := mem.NewArena(block.MaxPayload + 16<<20)
			must(t, err)
			t.Cleanup(func() { must(t, arena.Close()) })
			disk := arenaDisk{newTestDisk(t, sized(block.MaxPayload)), arena}
			r := serve(t, disk, func(s *Server) { s.stallTimeout = time.Hour })
			other := r.client()
			for range tc.clients {
				tc.stall(r.client())
			}
			disk.await("the memory to be taken", func() bool { return len(disk.lent) > 0 })
			time.Sleep(sweepPeriod / 2) // and for the rest to queue
			sizes := []int{4096}
			if tc.clients == 4 { // it is slow under the race detector
				sizes = append(sizes, block.MaxPayload)
			}
			for _, size := range sizes {
				start := time.Now()
				other.send(read(0, 0, uint32(size)))
				other.expect(reply(0, 0))
				t.Logf("a read of %d bytes waited %v", size, time.Since(start).Round(time.Millisecond))
				other.take(size)
			}
		})
	}
}

func TestSmallRequestWaitsBehindOneLargeOneAtMost(t *testing.T) {
	r := newRig(t, sized(2<<20))
	r.disk.set(func() { r.disk.memory = 0 })
	for range 5 {
		r.client().send(read(0, 0, 2<<20))
	}
	r.client().send(read(0, 0, 512))
	r.disk.await("the small request", func() bool { return r.disk.borrowers >= 2 })
	time.Sleep(sweepPeriod) // the absence of an event is the point
	r.disk.set(func() {
		if r.disk.borrowers != 2 {
			t.Errorf("%d requests wait in the disk", r.disk.borrowers)
		}
	})
}

func TestDrippingClientHoldsUpNobody(t *testing.T) {
	for name, drip := range map[string]func(*script) error{
		"a write": func(c *script) error { _, err := c.Write([]byte{0}); return err },
		"replies": func(c *script) error { _, err := c.Read(make([]byte, 16)); return err },
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := filled(t, 1<<20)
			slow := r.client()
			if name == "a write" {
				slow.send(request(0, 1, 1, 0, 1<<20))
			} else {
				slow.send(bytes.Repeat(read(0, 0, 4096), 256))
			}
			r.disk.await("the memory to be taken", func() bool { return r.disk.memory < 64<<10 })
			dripping := background(func() error {
				for drip(slow) == nil {
					time.Sleep(time.Millisecond)
				}
				return nil
			})
			r.contend()
			slow.Close()
			must(t, within(t, dripping))
		})
	}
}

func TestStoppedClientGetsEveryReplyWhenItGoesOn(t *testing.T) {
	const size = 1<<20 + 512
	for _, taken := range []int{0, 7, 16 + 1000, pieceLen, 2*pieceLen + 777, size - 2048} {
		t.Run(fmt.Sprint("after ", taken), func(t *testing.T) {
			r, data := filled(t, 4*size)
			c := r.client()
			c.send(read(0, 0, size))
			r.disk.awaitLent(1)
			first := c.take(max(taken, 1))
			c.send(read(1, size, size), read(2, 2*size, size), write(9, 0, data[:512]))
			r.disk.await("the requests", func() bool { return len(r.disk.seen) == 4 })
			r.contend()
			c.send(read(3, 3*size, size), request(0, 2, 0, 0, 0))

			if first = append(first, c.take(16+size-len(first))...); !bytes.Equal(first, append(reply(0, 0), data[:size]...)) {
				t.Error("the reply that was under way is wrong")
			}
			c.expect(reply(0, 9))
			c.expectReads(data, size, 1, 2, 3)
			c.expectClosed()
		})
	}
}

func TestBlockOfAnInterruptedReplyIsOldOrNew(t *testing.T) {
	r, old := filled(t, 1<<20)
	c := r.client()
	c.send(read(0, 0, 1<<20))
	got := c.take(16 + 100)[16:]
	r.contend()
	fresh := noise(2, 1<<20)
	r.disk.set(func() { copy(r.disk.data, fresh) })
	got = append(got, c.take(1<<20-100)...)
	for off := 0; off < len(got); off += 512 {
		if b := got[off:][:512]; !bytes.Equal(b, old[off:][:512]) && !bytes.Equal(b, fresh[off:][:512]) {
			t.Fatalf("the block at %d is neither", off)
		}
	}
}

func TestReplyThatCannotBeFinishedCostsTheConnection(t *testing.T) {
	r, data := filled(t, 1<<20)
	c := r.client()
	c.send(read(0, 0, 1<<20))
	c.expect(reply(0, 0))
	r.contend()
	r.disk.set(func() { r.disk.failure = errors.New("bad guard") })
	c.expect(data[:pieceLen])
	c.expectClosed()
	r.expectDrop(errStalled)
}

func TestStoppedClientFinishesItsWriteWhenItGoesOn(t *testing.T) {
	const size = 1<<20 + 512
	for _, sent := range []int{0, 100, pieceLen, 2*pieceLen + 777, size - 1} {
		t.Run(fmt.Sprint("after ", sent), func(t *testing.T) {
			r, old := filled(t, size+1024)
			c, data := r.client(), noise(2, size)
			stream := append(write(1, 512, data), flush(2)...)
			c.send(stream[:28+sent])
			r.disk.awaitLent(1)
			r.contend()
			c.send(stream[28+sent:])
			c.expect(reply(0, 1), reply(0, 2))
			if copy(old[512:], data); !bytes.Equal(r.disk.bytes(0, len(old)), old) {
				t.Error("the disk does not hold the write, or more than it")
			}
		})
	}
}

func TestWriteInPiecesFailsIfOneDoes(t *testing.T) {
	r, _ := filled(t, 1<<20)
	c, stream := r.client(), write(1, 0, noise(2, 1<<20))
	c.send(stream[:1000])
	r.disk.awaitLent(1)
	r.contend()
	r.disk.set(func() { r.disk.failure = block.ErrNoSpace })
	c.send(stream[1000 : 1000+pieceLen])
	r.disk.await("the first piece", func() bool { return len(r.disk.seen) == 2 && len(r.disk.lent) == 0 })
	r.disk.set(func() { r.disk.failure = nil })
	c.send(stream[1000+pieceLen:])
	c.expect(reply(28, 1))
	c.expectAlive()
}

func TestPieceBesideAnEarlierFlushIsDurable(t *testing.T) {
	r, _ := filled(t, 1<<20, impatient)
	r.disk.hold()
	c := r.client()
	c.send(flush(0), write(1, 0, noise(2, 1<<20))[:28+pieceLen+100])
	r.disk.awaitStarted(2)
	if got := r.disk.requests()[1]; !got.FUA {
		t.Errorf("the disk got %+v", got)
	}
}

func TestLoneSlowClientHasEachReadRunOnce(t *testing.T) {
	r, data := filled(t, 2<<20)
	r.disk.set(func() { r.disk.memory = 1 << 20 })
	c := r.client()
	c.send(read(0, 0, 1<<20), read(1, 1<<20, 1<<20))
	r.disk.awaitBorrower()
	time.Sleep(4 * sweepPeriod) // the absence of an event is the point
	c.expectReads(data, 1<<20, 0, 1)
	if got := r.disk.requests(); len(got) != 2 {
		t.Errorf("the disk got %+v", got)
	}
}

func TestClientThatLeavesTheOthersTooLittleMemoryGivesItBack(t *testing.T) {
	r, _ := filled(t, 2<<20)
	slow, busy := r.client(), r.client()
	slow.send(read(0, 0, 2<<20-512))
	r.disk.awaitLent(1)
	for deadline, freed := time.Now().Add(patience), false; !freed && time.Now().Before(deadline); {
		busy.send(read(0, 0, 512), read(1, 0, 512))
		busy.expectReplies(2, 512)
		r.disk.set(func() { freed = r.disk.memory > 1<<20 })
	}
	r.disk.awaitLent(0)
}

func TestClientThatSendsAllBeforeItReadsIsServed(t *testing.T) {
	r, data := filled(t, 2<<20, impatient)
	c := r.client()
	c.send(read(0, 0, 1<<20), read(1, 1<<20, 1<<20))
	r.disk.awaitLent(2)
	c.send(write(2, 0, data)) // it needs the memory of the replies
	c.take(3*16 + 2<<20)
	c.expectAlive()
}

func TestSheddingAtAnyMomentKeepsEveryByte(t *testing.T) {
	const clients, depth, region = 3, 4, 1 << 20
	r := newRig(t, sized(clients*depth*region), smallBuffers, func(s *Server) { s.stallTimeout = 200 * time.Microsecond })
	r.disk.set(func() { r.disk.memory = 3 * region })
	churnAll(t, r, clients, depth, region, 40)
}
