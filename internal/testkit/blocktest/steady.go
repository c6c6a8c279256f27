package blocktest

import (
	"math/rand/v2"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

type owner chan error

func (o owner) Complete(_ *block.Request, err error) { o <- err }

func (owner) BatchEnd() {}

// Allocations returns those of a write and a read of size bytes through q, in the
// whole process. They are scattered, and have tuples if g has PI.
func Allocations(t *testing.T, q block.Queue, g block.Geometry, size int) float64 {
	random, done := rand.New(rand.NewPCG(1, 1)), make(owner, 1)
	pieces := func(n int) (l block.List) {
		for len(l.Segments) < 3 {
			l = Scatter(random, make([]byte, Room(n)), n)
		}
		return l
	}
	r := &block.Request{Size: int64(size), Data: pieces(size), Owner: done}
	if g.PIType != pi.None {
		tuples := make([]byte, size/g.BlockSize*pi.TupleLen)
		pi.Generate(pi.Params{Type: g.PIType, BlockSize: g.BlockSize}, make([]byte, size), tuples)
		r.PI.Tuples = pieces(len(tuples))
		Fill(r.PI.Tuples, tuples)
	}
	return testing.AllocsPerRun(50, func() {
		for _, r.Op = range [...]block.Op{block.OpWrite, block.OpRead} {
			q.Submit(r)
			q.Kick()
			if err := <-done; err != nil {
				t.Fatal(err)
			}
		}
	})
}
