package daemon

import (
	"bytes"
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/mem"
)

func TestEachRestIsNoticedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var moved, rests atomic.Uint64
		go whenIdle(t.Context(), moved.Load, func() { rests.Add(1) })
		for want := range uint64(3) {
			for range 10 {
				moved.Add(1)
				time.Sleep(idleAfter / 2)
			}
			busy := rests.Load()
			if time.Sleep(10 * idleAfter); busy != want || rests.Load() != want+1 {
				t.Errorf("load %d: %d rests while it ran, and %d afterwards", want, busy, rests.Load())
			}
		}
	})
}

type arenaLender struct{ *mem.Arena }

func (a arenaLender) TryBorrow(n int) []byte                            { return a.TryGet(n) }
func (a arenaLender) Borrow(ctx context.Context, n int) ([]byte, error) { return a.Get(ctx, n) }
func (a arenaLender) Return(buf []byte)                                 { a.Put(buf) }

func TestFreedBuffersAreThoseThatNobodyHas(t *testing.T) {
	const size = 4 << 20
	arena, err := mem.NewArena(size)
	must(t, err)
	lent, queue := arena.TryGet(size/4), arena.NewShare()
	queue.Put(queue.TryGet(size / 4)) // which it keeps
	copy(arena.Bytes(), bytes.Repeat([]byte{1}, size))
	freeBuffers(arenaLender{arena})
	if left := bytes.Count(arena.Bytes(), []byte{1}); left != len(lent) || bytes.Contains(lent, []byte{0}) {
		t.Errorf("%d bytes are left, and %d are on loan", left, len(lent))
	}
	arena.Put(lent)
	must(t, arena.Close())
}

func TestAReconnectIsFollowedByARest(t *testing.T) {
	if activity(lun.Stats{Reconnects: 1}) == activity(lun.Stats{}) {
		t.Error("a reconnect does not count as activity")
	}
}

func TestAnIdleDiskGivesItsGarbageBack(t *testing.T) {
	const size = 16 << 20
	arena, err := mem.NewArena(1 << 20)
	must(t, err)
	held := func() int64 {
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapSys - m.HeapReleased)
	}
	garbage := bytes.Repeat([]byte{1}, size)
	before := held()
	runtime.KeepAlive(garbage)
	if shrink(arenaLender{arena}); before-held() < size/2 {
		t.Errorf("the heap has gone from %d bytes to %d", before, held())
	}
	must(t, arena.Close())
}

func TestBuffersThatADeviceCanReachAreNeverFreed(t *testing.T) {
	for provider, want := range map[string]bool{
		connect.ProviderIWARP: true, connect.ProviderTCP: true, connect.ProviderRDMACore: false, connect.ProviderAuto: false,
	} {
		device := option.Login{Options: connect.Options{Provider: provider}}
		socket := device
		if socket.Socket = "/s"; mayFreeBuffers(&socket) != want || mayFreeBuffers(&device) {
			t.Errorf("%s: %v for a socket, and %v for a kernel device", provider, mayFreeBuffers(&socket), mayFreeBuffers(&device))
		}
	}
}
