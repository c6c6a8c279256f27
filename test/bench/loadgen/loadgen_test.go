package main

import (
	"net"
	"slices"
	"testing"
	"time"
)

// recorder ends one request at a time, the oldest first.
type recorder struct {
	t       *testing.T
	flying  []int
	most    int
	offsets []int64
}

func (r *recorder) submit(slot int, offset int64) error {
	if slices.Contains(r.flying, slot) {
		r.t.Errorf("slot %d is in flight twice", slot)
	}
	r.flying, r.offsets = append(r.flying, slot), append(r.offsets, offset)
	r.most = max(r.most, len(r.flying))
	return nil
}

func (r *recorder) reap(slots []int) ([]int, error) {
	slots, r.flying = append(slots, r.flying[0]), r.flying[1:]
	return slots, nil
}

func TestDriveKeepsItsDepthWithinTheSpanAndCountsEveryRequest(t *testing.T) {
	for _, random := range []bool{false, true} {
		j, r := job{random: random, size: 512, depth: 64, span: 5*512 + 100, duration: time.Millisecond}, &recorder{t: t}
		side, err := j.drive(r)
		if err != nil || side.IOs != uint64(len(r.offsets)) || r.most != j.depth || len(r.flying) > 0 {
			t.Fatalf("counted %d of %d at depth %d, and left %d; error: %v", side.IOs, len(r.offsets), r.most, len(r.flying), err)
		}
		inOrder := true
		for i, offset := range r.offsets {
			if offset%512 != 0 || offset < 0 || offset > 4*512 {
				t.Fatalf("request %d is at %d", i, offset)
			}
			inOrder = inOrder && offset == int64(i%5*512)
		}
		if inOrder == random {
			t.Errorf("with random %v, the offsets begin %v", random, r.offsets[:j.depth])
		}
	}
}

func TestEchoCarriesTheDataOneWayAndAHeaderBack(t *testing.T) {
	for _, write := range []bool{false, true} {
		j := job{write: write, size: 4096, depth: 3, span: 4096, duration: time.Millisecond}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		served := make(chan error, 1)
		go func() { served <- serveEcho(j, listener) }()
		q, err := dialEcho(j, listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		side, err := j.drive(q)
		e, n := q.(*echo), int(side.IOs)
		e.socket.Close()
		data, bare := e.in.moved, e.out.moved
		if write {
			data, bare = bare, data
		}
		if err != nil || n < j.depth || data != n*(48+4096) || bare != n*48 {
			t.Errorf("write %v: %d requests moved %d and %d bytes; error: %v", write, n, data, bare, err)
		}
		if err := <-served; err != nil {
			t.Error(err)
		}
	}
}
