package client_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

var seed = flag.Uint64("seed", 1, "picks the extents and the calls of the model test")

// The disk is cut into extents at any byte, and neighbours belong to different
// goroutines. Each keeps its own bytes of the model, so whatever one does to
// another's bytes shows.
func TestDiskBehavesLikeAByteSliceUnderManyGoroutines(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) *client.Disk{
		"iSER with PI":    func(t *testing.T) *client.Disk { return open(t, start(t, clienttest.Options{}).URL, nil) },
		"iSER without PI": func(t *testing.T) *client.Disk { return open(t, start(t, clienttest.Options{NoPI: true}).URL, nil) },
		"iSER with type 2": func(t *testing.T) *client.Disk {
			return open(t, start(t, clienttest.Options{PIType: pi.Type2}).URL, &client.Options{Queues: 3})
		},
		"TCP with type 3": func(t *testing.T) *client.Disk {
			return open(t, start(t, clienttest.Options{PIType: pi.Type3, BlockSize: 4096}).TCPURL, nil)
		},
		"TCP with PI off": func(t *testing.T) *client.Disk {
			return open(t, start(t, clienttest.Options{}).TCPURL, &client.Options{PI: lun.PIOff})
		},
		"tgt": func(t *testing.T) *client.Disk {
			tgt := tgttest.Start(t, tgttest.Disk(t, diskSize))
			tgt.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "thin_provisioning=1")
			return open(t, tgt.URL(1), &client.Options{Queues: 2})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runModel(t, connect(t), *seed)
		})
	}
}

type extent struct{ off, end int64 }

func runModel(t *testing.T, disk *client.Disk, seed uint64) {
	const goroutines, extentsEach, changesEach = 12, 3, 40
	r, blockSize := rand.New(rand.NewPCG(seed, 0)), int64(disk.BlockSize())
	model := make([]byte, diskSize)
	owned := make([][]extent, goroutines)
	var used int64
	for i := range goroutines * extentsEach {
		longest := []int64{8, blockSize / 4, blockSize, 4 * blockSize, 100 << 10}[r.IntN(5)]
		end := used + 1 + r.Int64N(longest)
		owned[i%goroutines], used = append(owned[i%goroutines], extent{used, end}), end
	}

	var all errgroup.Group
	for i, extents := range owned {
		w := &modelWorker{disk: disk, model: model, Rand: rand.New(rand.NewPCG(seed, uint64(i+1)))}
		all.Go(func() error {
			for range changesEach {
				e := extents[w.IntN(len(extents))]
				if err := errors.Join(w.change(t.Context(), e), w.verify(t.Context(), e)); err != nil {
					return fmt.Errorf("bytes %d to %d: %w", e.off, e.end, err)
				}
			}
			return nil
		})
	}
	must(t, all.Wait())
	expect(t, disk, 0, model[:used+blockSize])
	must(t, disk.Close())
}

type modelWorker struct {
	*rand.Rand
	disk  *client.Disk
	model []byte
}

// either picks between the way of a call that can be cancelled and that of one that cannot.
func (w *modelWorker) either(ctx context.Context) context.Context {
	if w.IntN(2) == 0 {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// part picks some of e, which is often whole blocks.
func (w *modelWorker) part(e extent) extent {
	off := e.off + w.Int64N(e.end-e.off)
	part := extent{off, off + 1 + w.Int64N(e.end-off)}
	size := int64(w.disk.BlockSize())
	whole := extent{(part.off + size - 1) / size * size, part.end / size * size}
	switch choice := w.IntN(3); {
	case choice == 0:
		return e
	case choice == 1 && whole.off < whole.end:
		return whole
	}
	return part
}

func (w *modelWorker) change(ctx context.Context, within extent) error {
	e := w.part(within)
	mine, ctx := w.model[e.off:e.end], w.either(ctx)
	switch w.IntN(10) {
	case 0, 1:
		clear(mine)
		return w.disk.Zero(ctx, e.off, e.end-e.off)
	case 2:
		return w.disk.Flush(ctx)
	case 3: // like the next, it leaves the bytes unknown until the write below
		if err := w.disk.Discard(ctx, e.off, e.end-e.off); err != nil {
			return err
		}
	case 4, 5:
		ctx, cancel := context.WithTimeout(ctx, time.Duration(w.IntN(2000))*time.Microsecond)
		_, err := w.disk.WriteAtContext(ctx, mine, e.off)
		if cancel(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	copy(mine, random(byte(w.Uint32()), len(mine)))
	return errorOf(w.disk.WriteAtContext(ctx, mine, e.off))
}

func (w *modelWorker) verify(ctx context.Context, e extent) error {
	got, want := make([]byte, e.end-e.off), w.model[e.off:e.end]
	if _, err := w.disk.ReadAtContext(w.either(ctx), got, e.off); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("byte %d is wrong", e.off+int64(firstDifference(got, want)))
	}
	return nil
}
