package nbd

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

func noGrace(s *Server) { s.handOverGrace = 0 }

func (r *rig) handOver() []Client {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	clients, err := r.HandOver(ctx)
	must(r.t, err)
	return clients
}

// successor returns a new server for r's disk, which has adopted the clients.
func (r *rig) successor(clients []Client) *rig {
	next := serve(r.t, r.Server.disk, func(s *Server) {
		s.socketBuffer, s.stallTimeout, s.handOverGrace = r.socketBuffer, r.stallTimeout, r.handOverGrace
		s.Adopt(clients)
	})
	next.disk = r.disk
	return next
}

func (r *rig) restart() *rig {
	r.t.Helper()
	return r.successor(r.handOver())
}

// awaitRead waits until the server has taken all that c has sent.
func (c *script) awaitRead() {
	c.t.Helper()
	raw, err := sock.New(c.UnixConn)
	must(c.t, err)
	for deadline := time.Now().Add(patience); raw.Unread() > 0; time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			c.t.Fatal("the server does not read")
		}
	}
}

func TestClientGoesOnAfterAHandOverAtEveryByteOfItsInput(t *testing.T) {
	r, data := newRig(t, thin), noise(1, 512)
	c := r.dial()
	c.expect(unhex(greetingHex))
	for _, step := range []struct{ send, expect []byte }{
		{slices.Concat(unhex("00000003"), structuredOptions), structuredReplies},
		{option(1), unhex("0000000000100000 09ed")},
		{request(1, 1, 1, 4096, 512), nil},
		{data[:3], nil},
	} {
		for _, b := range step.send {
			c.send([]byte{b})
			c.awaitRead()
			r = r.restart()
		}
		c.expect(step.expect)
	}
	c.send(data[3:])
	c.expect(reply(0, 1))
	c.send(read(2, 4096, 512))
	c.expect(dataChunk(2, 4096, data))
	c.send(blockStatus(8, 3, 0, 4096))
	c.expect(statusChunk(3, "00001000 00000003"))
	if got := r.disk.requests(); len(got) != 3 || !got[0].FUA {
		t.Errorf("the disk got %+v", got)
	}
}

func TestHandshakeWhoseAnswersAreNotReadGoesOn(t *testing.T) {
	const lists = 300
	r := newRig(t, plain, smallBuffers)
	c := r.greeted()
	c.send(bytes.Repeat(option(3), lists), option(1), flush(1))
	for range lists / 30 {
		r = r.restart()
		c.expect(bytes.Repeat(append(optionReply(3, 2, make([]byte, 4)), optionReply(3, 1)...), 30))
	}
	c.expect(unhex("0000000000100000 016d"), reply(0, 1))
}

func TestHandOverAnswersWhatTheDiskHas(t *testing.T) {
	r := newRig(t, plain, func(s *Server) { s.handOverGrace = patience })
	r.disk.hold()
	c := r.client()
	c.send(write(1, 0, noise(1, 512)))
	r.disk.awaitStarted(1)
	context.AfterFunc(r.closing, r.disk.release)
	clients := r.handOver()
	c.expect(reply(0, 1))
	r.successor(clients)
	c.expectAlive()
}

func TestRequestsThatWaitForRoomAreRunOnceAfterAHandOver(t *testing.T) {
	for name, memory := range map[string]int{"a slot": block.MaxPayload, "memory": 3 * 512} {
		t.Run(name, func(t *testing.T) {
			const writes = maxRequests + 20
			r, data := newRig(t, plain, noGrace), noise(1, writes*512)
			r.disk.set(func() { r.disk.memory, r.disk.held = memory, true })
			c := r.client()
			var stream []byte
			for i := range uint64(writes) {
				stream = append(stream, write(i, i*512, data[i*512:][:512])...)
			}
			c.send(stream)
			r.disk.awaitStarted(min(maxRequests, memory/512))
			context.AfterFunc(r.closing, r.disk.release)
			r.restart().restart()
			c.expectReplies(writes, 0)
			if n := len(r.disk.requests()); n != writes || !bytes.Equal(r.disk.bytes(0, len(data)), data) {
				t.Errorf("the disk got %d writes, or the wrong data", n)
			}
		})
	}
}

func TestClientThatDoesNotReadGetsEveryReplyAfterHandOvers(t *testing.T) {
	const size = 1<<20 + 512
	for _, lags := range []bool{false, true} {
		for _, taken := range []int{1, 16 + 1000, pieceLen + 777} {
			t.Run(fmt.Sprint("lags ", lags, " after ", taken), func(t *testing.T) {
				r, data := filled(t, 4*size, noGrace)
				c := r.client()
				c.send(read(0, 0, size))
				first := c.take(taken)
				c.send(read(1, size, size), read(2, 2*size, size), write(9, 0, data[:512]))
				if r.disk.await("the requests", func() bool { return len(r.disk.seen) == 4 }); lags {
					r.contend()
				}
				clients := r.handOver()
				if n := len(clients[0].State); n > pieceLen+1024 {
					t.Errorf("the client's state has %d bytes", n)
				}
				r = r.successor(clients)
				c.send(read(3, 3*size, size))
				r.contend() // what it is owed holds none of the disk's memory
				first = append(first, c.take(pieceLen)...)
				r.restart()

				if first = append(first, c.take(16+size-len(first))...); !bytes.Equal(first, append(reply(0, 0), data[:size]...)) {
					t.Error("the reply that was under way is wrong")
				}
				c.expect(reply(0, 9))
				c.expectReads(data, size, 1, 2, 3)
				c.expectAlive()
			})
		}
	}
}

func TestWriteInPiecesGoesOnAfterAHandOver(t *testing.T) {
	for errno, failure := range map[uint32]error{0: nil, 28: block.ErrNoSpace} {
		r, _ := filled(t, 1<<20)
		c, data := r.client(), noise(2, 1<<20)
		stream := write(1, 0, data)
		c.send(stream[:1000])
		r.disk.awaitLent(1)
		r.contend()
		r.disk.set(func() { r.disk.failure = failure })
		c.send(stream[1000 : 1000+pieceLen])
		r.disk.await("the first piece", func() bool { return len(r.disk.seen) == 2 && len(r.disk.lent) == 0 })
		r.disk.set(func() { r.disk.failure = nil })
		r.restart().restart()
		c.send(stream[1000+pieceLen:])
		if c.expect(reply(errno, 1)); failure == nil && !bytes.Equal(r.disk.bytes(0, len(data)), data) {
			t.Error("the disk does not hold the write")
		}
		c.send(write(2, 0, data[:512]))
		c.expect(reply(0, 2))
	}
}

func TestRefusedWriteStaysRefusedAfterAHandOver(t *testing.T) {
	r := newRig(t, plain)
	c, stream := r.client(), write(1, 1<<20, noise(1, 2048))
	c.send(stream[:28+1024]) // what is left would fit the disk
	c.awaitRead()
	r.restart()
	c.send(stream[28+1024:])
	if c.expect(reply(28, 1)); len(r.disk.requests()) > 0 {
		t.Errorf("the disk got %+v", r.disk.requests())
	}
	c.expectAlive()
}

func TestHandOversUnderLoadKeepEveryByte(t *testing.T) {
	const clients, depth, region = 3, 4, 1 << 20
	r := newRig(t, sized(clients*depth*region), smallBuffers, noGrace, func(s *Server) { s.stallTimeout = time.Millisecond })
	r.disk.set(func() { r.disk.memory = 3 * region })
	var g errgroup.Group
	for i := range clients {
		c, err := nbdclient.Dial(r.path)
		must(t, err)
		defer c.Close()
		for j := range depth {
			g.Go(func() error { return churn(c, int64((i*depth+j)*region), region, 20) })
		}
	}
	for done, restarts := background(g.Wait), 0; ; restarts++ {
		seen := len(r.disk.requests())
		for len(r.disk.requests()) < seen+8 && len(done) == 0 {
			time.Sleep(time.Millisecond)
		}
		if len(done) > 0 {
			t.Log(restarts, "hand-overs")
			must(t, <-done)
			return
		}
		r = r.restart()
	}
}

// registry is a SharedDisk that notes who comes and goes.
type registry struct {
	*testDisk
	mu         sync.Mutex
	joined     int
	departures []block.Departure
}

func (d *registry) Join(block.Owner) {
	time.Sleep(5 * time.Millisecond) // for a request that should not be there yet
	if len(d.requests()) > 0 {
		d.t.Error("a client joined after another's request")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.joined++
}

func (d *registry) Leave(_ block.Owner, how block.Departure) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.departures = append(d.departures, how)
}

func TestAdoptedClientsAllJoinBeforeAnyIsServed(t *testing.T) {
	r := newRig(t, plain)
	scripts := []*script{r.client(), r.client(), r.client()}
	clients := r.handOver()
	for _, c := range scripts {
		c.send(flush(1))
	}
	disk := &registry{testDisk: newTestDisk(t, plain)}
	serve(t, disk, func(s *Server) { s.Adopt(clients) })
	for _, c := range scripts {
		c.expect(reply(0, 1))
	}
	if disk.joined != len(scripts) {
		t.Errorf("%d clients joined", disk.joined)
	}
}

func TestDiskKeepsAFailedFlushThatIsOnlyOwed(t *testing.T) {
	disk := &registry{testDisk: newTestDisk(t, plain)}
	r := serve(t, disk, smallBuffers, noGrace)
	c := r.client()
	c.send(read(0, 0, pieceLen))
	c.expect(reply(0, 0))
	disk.set(func() { disk.failure = block.ErrWritesLost })
	c.send(flush(1))
	disk.await("the flush", func() bool { return len(disk.seen) == 2 })
	clients := r.handOver()
	if want := []block.Departure{{Wrote: true, MissedFlush: true}}; !slices.Equal(disk.departures, want) {
		t.Errorf("the client left with %+v", disk.departures)
	}
	serve(t, newTestDisk(t, plain), func(s *Server) { s.Adopt(clients) })
	c.expect(make([]byte, pieceLen), reply(5, 1))
}

func TestHandOverDropsAClientThatWaitsForADeadDisk(t *testing.T) {
	r := newRig(t, plain)
	r.disk.hold()
	c := r.client()
	c.send(flush(1))
	r.disk.awaitStarted(1)
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	if clients, err := r.HandOver(ctx); len(clients) > 0 || !errors.Is(err, context.Canceled) {
		t.Errorf("HandOver() = %v, %v", clients, err)
	}
	c.expectClosed()
}

// The sample is never made anew: a later version meets this state at a restart.
var keptState = clientState{
	Version: 1, Stage: transmitting, NoZeroes: true, Structured: true, Allocation: true, Wrote: true, Flushed: true,
	Input: []byte("input"), Refusal: statusNoSpace, Owed: []remainder{{[]byte("owed"), 512, 1024}},
}

func TestKeptStateLosesNoField(t *testing.T) {
	sample, err := os.ReadFile("testdata/client-v1.gob")
	must(t, err)
	if got, err := parseState(sample, plain); err != nil || !reflect.DeepEqual(got, keptState) || got.Stage != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func encodeState(t testing.TB, state clientState) []byte {
	var b bytes.Buffer
	must(t, gob.NewEncoder(&b).Encode(state))
	return b.Bytes()
}

func TestClientWithABadStateIsDroppedAlone(t *testing.T) {
	for name, state := range map[string][]byte{
		"empty":                nil,
		"cut short":            encodeState(t, keptState)[:200],
		"newer":                encodeState(t, clientState{Version: 2}),
		"unknown stage":        encodeState(t, clientState{Version: 1, Stage: 4}),
		"owed beyond the disk": encodeState(t, clientState{Version: 1, Stage: transmitting, Owed: []remainder{{Off: 1 << 20, Size: 512}}}),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, plain)
			bad := r.client()
			clients := r.handOver()
			clients[0].State = state
			r = r.successor(nil)
			good := r.client()
			r = r.successor(append(clients, r.handOver()...))
			if err := within(t, r.drops); !strings.Contains(err.Error(), "its state") {
				t.Errorf("it was dropped with %v", err)
			}
			bad.expectClosed()
			good.expectAlive()
		})
	}
}

// Whatever the state, the disk gets only valid requests, and its buffers back.
func FuzzAdopt(f *testing.F) {
	f.Add(encodeState(f, keptState))
	f.Add(encodeState(f, clientState{Version: 1, Stage: haggling, Input: append(option(1), read(1, 0, 512)...), Owed: []remainder{{Bytes: []byte("x")}}}))
	f.Fuzz(func(t *testing.T, state []byte) {
		r := newRig(t, plain)
		c := r.client()
		clients := r.handOver()
		clients[0].State = state
		serve(t, r.disk, func(s *Server) { s.OnDrop = nil; s.Adopt(clients) })
		must(t, c.CloseWrite())
		if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
	})
}
