package nbd

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
)

type readerWriterAt interface {
	io.ReaderAt
	io.WriterAt
}

// churn writes and reads back random parts of a region that starts out zero.
// Its buffers are aligned well enough for O_DIRECT.
func churn(dev readerWriterAt, base int64, size, rounds int) error {
	rng := rand.New(rand.NewPCG(uint64(base), 1))
	model, buf := make([]byte, size), make([]byte, size)
	for range rounds {
		n := 512 * (1 + rng.IntN(size/512>>rng.IntN(8)))
		off := 512 * rng.IntN((size-n)/512+1)
		want := model[off : off+n]
		if rng.IntN(2) == 0 {
			copy(want, noise(rng.Uint64(), n))
			if _, err := dev.WriteAt(want, base+int64(off)); err != nil {
				return err
			}
		} else if _, err := dev.ReadAt(buf[:n], base+int64(off)); err != nil {
			return err
		} else if !bytes.Equal(buf[:n], want) {
			return fmt.Errorf("wrong data in %d bytes at %d", n, base+int64(off))
		}
	}
	return nil
}

func TestMixedLoadKeepsEveryByte(t *testing.T) {
	const clients, depth, region = 3, 8, 256 << 10
	for name, buffer := range map[string]int{"4 KiB socket buffers": 4096, "full socket buffers": socketBuffer} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, sized(clients*depth*region), func(s *Server) { s.socketBuffer = buffer })
			r.disk.set(func() { r.disk.memory = 2 * region })
			churnAll(t, r, clients, depth, region, 60)
		})
	}
}

// churnAll has each client churn depth regions of its own at once.
func churnAll(t *testing.T, r *rig, clients, depth, region, rounds int) {
	t.Helper()
	var g errgroup.Group
	for i := range clients {
		c, err := nbdclient.Dial(r.path)
		must(t, err)
		defer c.Close()
		for j := range depth {
			g.Go(func() error { return churn(c, int64((i*depth+j)*region), region, rounds) })
		}
	}
	must(t, within(t, background(g.Wait)))
}

// nullDisk moves no data and allocates nothing. It serves one connection, and
// completes inside Submit.
type nullDisk struct {
	free  chan []byte
	owner block.Owner
}

func newNullDisk(buffers, size int) *nullDisk {
	d := &nullDisk{free: make(chan []byte, buffers)}
	for range buffers {
		d.free <- make([]byte, size)
	}
	return d
}

func (d *nullDisk) Geometry() block.Geometry { return thin }
func (d *nullDisk) Return(buf []byte)        { d.free <- buf }
func (d *nullDisk) Kick()                    { d.owner.BatchEnd() }

func (d *nullDisk) TryBorrow(n int) []byte {
	if len(d.free) == 0 {
		return nil
	}
	return (<-d.free)[:n]
}

func (d *nullDisk) Borrow(_ context.Context, n int) ([]byte, error) { return (<-d.free)[:n], nil }

func (d *nullDisk) Submit(r *block.Request) {
	if d.owner = r.Owner; r.Op == block.OpExtents {
		r.Extents = append(r.Extents[:0], block.Extent{Size: r.Size, Hole: true})
	}
	r.Owner.Complete(r, nil)
}

func TestSteadyLoadAllocatesNothing(t *testing.T) {
	const large = 256 << 10
	out := bytes.Join([][]byte{
		write(1, 0, make([]byte, large)), write(2, 0, make([]byte, 4096)), flush(3),
		read(4, 0, 4096), read(5, 1, 512), read(6, 0, large),
	}, nil)
	const simple, structured = 6*16 + 4096 + large, 3*16 + 2*28 + 26 + 4096 + large
	for name, tc := range map[string]struct {
		buffer int
		client func(*rig) *script
		out    []byte
		in     int
	}{
		"inline replies":     {socketBuffer, (*rig).client, out, simple},
		"through the writer": {4096, (*rig).client, out, simple},
		"structured replies": {socketBuffer, (*rig).structured, out, structured},
		"block status":       {socketBuffer, (*rig).structured, blockStatus(0, 1, 0, 4096), 32},
	} {
		t.Run(name, func(t *testing.T) {
			c := tc.client(serve(t, newNullDisk(4, large), func(s *Server) { s.socketBuffer = tc.buffer }))
			out, in := tc.out, make([]byte, tc.in)
			allocs := testing.AllocsPerRun(100, func() {
				if _, err := c.Write(out); err != nil {
					t.Fatal(err)
				}
				if _, err := io.ReadFull(c, in); err != nil {
					t.Fatal(err)
				}
			})
			if allocs != 0 {
				t.Errorf("%v allocations for each batch", allocs)
			}
		})
	}
}

func BenchmarkRead4KiB(b *testing.B) {
	for _, depth := range []int{1, 32} {
		b.Run(fmt.Sprintf("depth=%d", depth), func(b *testing.B) {
			c := serve(b, newNullDisk(depth, 4096)).client()
			out, in := bytes.Repeat(read(1, 0, 4096), depth), make([]byte, depth*(16+4096))
			b.SetBytes(int64(depth) * 4096)
			for b.Loop() {
				_, _ = c.Write(out)
				if _, err := io.ReadFull(c, in); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
