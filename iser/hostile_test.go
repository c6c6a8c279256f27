package iser

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// hostile is a target that the test plays by hand, over real iWARP.
type hostile struct {
	*verbstest.End
	t       *testing.T
	session *iscsi.Session
}

func newHostile(t *testing.T) *hostile {
	t.Helper()
	l := verbstest.Listen(t, iwarp.Provider{}, "127.0.0.1:0")
	h := &hostile{t: t}
	loggedIn := make(chan error, 1)
	go func() {
		var err error
		h.session, err = iscsi.Login(t.Context(), Dialer{iwarp.Provider{}, l.Addr().String()}, iscsi.Config{InitiatorName: "i", TargetName: "t"})
		loggedIn <- err
	}()
	cfg := verbs.Config{SendQueue: 16, Receives: 16, SendLen: iserwire.MaxMessage, ReceiveLen: iserwire.MaxMessage, Regions: 1, RegionLen: 1 << 16}
	h.End = verbstest.Open(t, verbstest.Accept(t, l), verbstest.Side{Config: cfg})
	if err := h.Start(verbs.Params{IRD: 1, ORD: 1})(); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		_, request := h.next()
		h.reply(request, request.Flags(), "RDMAExtensions=Yes\x00")
	}
	if err := <-loggedIn; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.session.Close(errors.New("the test is over")) })
	return h
}

func (h *hostile) next() (iserwire.Header, *pdu.Header) {
	var buffers iserwire.Header
	rest, err := buffers.Decode(h.NextMessage().Data)
	if err != nil {
		h.t.Fatal(err)
	}
	return buffers, (*pdu.Header)(rest)
}

// reply answers a request with success, behind the work in front. It may lose
// the race with a link that the work has ended.
func (h *hostile) reply(request *pdu.Header, flags uint8, data string, front ...verbs.WR) {
	var r pdu.Header
	r.Reset(request.Opcode()|0x20, flags)
	r.Set(pdu.ITT, request.Get(pdu.ITT))
	r.Set(pdu.MaxCmdSN, 100)
	r.SetDataLen(len(data))
	_ = h.Post(append(front, verbstest.Send(slices.Concat([]byte{0x10, iserwire.HeaderLen - 1: 0}, r[:], []byte(data)))))
	h.Kick()
}

// run sends a command for buf, lets the target do work and report success, and returns the task.
func (h *hostile) run(transfer iscsi.Transfer, work func(iserwire.Header) []verbs.WR) *iscsi.Task {
	done := make(chan *iscsi.Task, 1)
	if err := h.session.Submit(&iscsi.Task{CDB: scsi.TestUnitReady(), Transfer: transfer, Done: func(t *iscsi.Task) { done <- t }}); err != nil {
		h.t.Fatal(err)
	}
	h.session.Kick()
	buffers, request := h.next()
	h.reply(request, pdu.FlagFinal, "", work(buffers)...)
	return <-done
}

func put(b iserwire.Buffer, off int) verbs.WR {
	return verbs.WR{Op: verbs.OpWrite, Local: [][]byte{bytes.Repeat([]byte{0xaa}, 512)}, RemoteKey: b.STag, RemoteAddr: b.Base + uint64(off)}
}

func wantLost(t *testing.T, task *iscsi.Task, untouched []byte) {
	t.Helper()
	if _, lost := errors.AsType[*iscsi.LostError](task.Err); !lost || bytes.IndexByte(untouched, 0xaa) >= 0 {
		t.Errorf("Err = %v, and the target's bytes start at %d", task.Err, bytes.IndexByte(untouched, 0xaa))
	}
}

func TestTargetThatWritesPastTheRegionLosesItsConnection(t *testing.T) {
	for _, off := range []int{1, -1} {
		memory := make([]byte, 3*512)
		task := newHostile(t).run(iscsi.Transfer{Data: memory[512:1024]}, func(b iserwire.Header) []verbs.WR {
			return []verbs.WR{put(b.Read, off)}
		})
		wantLost(t, task, memory)
	}
}

func TestTargetThatUsesADeadKeyLosesItsConnection(t *testing.T) {
	h := newHostile(t)
	var old iserwire.Buffer
	first := h.run(read(512), func(b iserwire.Header) []verbs.WR {
		old = b.Read
		return []verbs.WR{put(b.Read, 0)}
	})
	if first.Err != nil || first.Moved != 512 || first.Data[511] != 0xaa {
		t.Fatalf("an honest read gave %v and %d bytes", first.Err, first.Moved)
	}
	clear(first.Data)
	second := h.run(read(512), func(iserwire.Header) []verbs.WR { return []verbs.WR{put(old, 0)} })
	wantLost(t, second, slices.Concat(first.Data, second.Data))
}

func TestTargetCannotChangeTheDataOfAWrite(t *testing.T) {
	task := newHostile(t).run(write(1<<14), func(b iserwire.Header) []verbs.WR { return []verbs.WR{put(b.Write, 0)} })
	wantLost(t, task, task.Data)
}

func TestReadWithAHoleIsShortThoughItsBytesAddUp(t *testing.T) {
	task := newHostile(t).run(read(1536), func(b iserwire.Header) []verbs.WR {
		return []verbs.WR{put(b.Read, 0), put(b.Read, 1024), put(b.Read, 1024)}
	})
	if task.Moved != 512 {
		t.Errorf("Moved = %d, want 512 (error %v)", task.Moved, task.Err)
	}
}

func TestWriteThatTheTargetNeverFetchedHasNotMoved(t *testing.T) {
	if task := newHostile(t).run(write(1<<14), func(iserwire.Header) []verbs.WR { return nil }); task.Moved != 0 {
		t.Errorf("Moved = %d (error %v)", task.Moved, task.Err)
	}
}
