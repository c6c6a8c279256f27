package vhostscsi_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const abortTask, clearACA, lunReset = 0, 2, 5

// startControl sends a request on the control queue, and returns where its answer will be.
func startControl(g *guest, request []byte, answerLen int) []byte {
	out, in := g.Alloc(len(request)), g.Alloc(answerLen)
	copy(out.Bytes, request)
	in.Bytes[answerLen-1] = 0xff
	g.Rings[0].Chain(0, []vhostclient.Span{out}, []vhostclient.Span{in})
	g.Rings[0].Offer(0)
	g.Rings[0].Kick()
	return in.Bytes
}

func tmf(subtype, target byte) []byte { return []byte{4: subtype, 8: 1, 9: target, 10: 0x40, 23: 0} }

func manage(t *testing.T, g *guest, subtype, target byte) (response byte) {
	t.Helper()
	answer := startControl(g, tmf(subtype, target), 1)
	_, _, err := g.Rings[0].Await()
	must(t, err)
	return answer[0]
}

func TestTaskManagementWaitsForTheGuestsCommandsAndSendsNothing(t *testing.T) {
	r, g := usual(t)
	r.answer(func(*iscsi.Task) error {
		t.Error("a command has passed through")
		return nil
	})
	for _, subtype := range []byte{abortTask, lunReset} {
		held := r.hold()
		read := g.Prepare(command{CDB: scsi.RW{Blocks: 1}.CDB16(), In: 512}).Start()
		req := <-held
		answer := startControl(g, tmf(subtype, 0), 1)
		for range 10 { // others go on meanwhile
			expect(t, g, "write", writeOne, nil)
		}
		if _, _, early := g.Rings[0].Poll(); early {
			t.Error("the answer came while the Disk had the guest's memory")
		}
		r.release(req)
		_, _, err := g.Rings[0].Await()
		if must(t, err); answer[0] != 0 || read.Err() != nil {
			t.Errorf("response %d, and the read: %v", answer[0], read.Err())
		}
		must(t, read.Wait())
	}
}

func TestAResetOutlastsAPause(t *testing.T) {
	r, g := usual(t)
	held := r.hold()
	write := g.Prepare(writeOne).Start()
	req := <-held
	answer := startControl(g, tmf(lunReset, 0), 1)
	region, err := unix.Mmap(g.InflightFD, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	poll.Until(t.Context(), time.Minute, func() bool { return region[16] != 0 }) // head 0 of queue 0 is open
	must(t, unix.Munmap(region))
	time.AfterFunc(100*time.Millisecond, func() { r.release(req) }) // an earlier release would only prove less
	if must(t, errors.Join(g.Stop(), write.Wait())); answer[0] != 0 {
		t.Errorf("response %d", answer[0])
	}
}

func TestAResetThatWaitsAtAReconnectSucceeds(t *testing.T) {
	r, g := usual(t)
	for range 5 {
		g.HangUp()
		<-r.left
		answer := startControl(g, tmf(lunReset, 0), 1)
		must(t, g.Reconnect(r.path))
		if _, _, err := g.Rings[0].Await(); err != nil || answer[0] != 0 {
			t.Fatalf("response %d, %v", answer[0], err)
		}
	}
}

func TestOtherControlRequests(t *testing.T) {
	_, g := usual(t)
	if other, aca := manage(t, g, lunReset, 1), manage(t, g, clearACA, 0); other != 3 || aca != 11 {
		t.Errorf("another target gets response %d, and CLEAR ACA %d", other, aca)
	}
	events := startControl(g, []byte{0: 1, 4: 1, 15: 0}, 5)
	if _, n, err := g.Rings[0].Await(); err != nil || !bytes.Equal(events[:n], make([]byte, 5)) {
		t.Errorf("a query for events gets % x, %v", events, err)
	}
	startControl(g, []byte{9, 0, 0, 0}, 1)
	if _, _, err := g.Rings[0].Await(); !errors.Is(err, vhostclient.ErrHungUp) {
		t.Errorf("an unknown type: %v", err)
	}
}

func TestGrowthIsAnEventOrElseAUnitAttention(t *testing.T) {
	r, g := usual(t)
	event := g.Alloc(16)
	g.Rings[1].Chain(0, nil, []vhostclient.Span{event})
	g.Rings[1].Offer(0)
	r.growth.Store(1 << 20)
	r.device.Grow()
	_, n, err := g.Rings[1].Await()
	if must(t, err); !bytes.Equal(event.Bytes[:n], []byte{0: 3, 4: 1, 12: 0x2a, 13: 0x09, 15: 0}) {
		t.Errorf("the event is % x", event.Bytes[:n])
	}
	if blocks := parsed(t, g, scsi.ReadCapacity16(), scsi.ParseCapacity16).Blocks; blocks != (diskSize+1<<20)/512 {
		t.Errorf("%d blocks", blocks)
	}

	r.device.Grow() // the guest has no buffer left
	poll.Until(t.Context(), time.Minute, func() bool {
		_, err = g.Do(writeOne)
		return err != nil
	})
	if !errors.Is(err, sense(0x6, 0x2a09)) {
		t.Errorf("got %v", err)
	}
	expect(t, g, "the next write", writeOne, nil)
}
