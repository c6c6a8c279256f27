package rdmarw

import (
	"testing"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// softConn has no regions, and takes each tail at once.
type softConn struct {
	verbs.Conn
	posted []verbs.WR
}

func (*softConn) Regions() []verbs.Region { return nil }

func (c *softConn) Post(chain []verbs.WR) error {
	c.posted = append(c.posted, chain...)
	return nil
}

func (c *softConn) PostTail(wr *verbs.WR, tail *wirebuf.Tail) error {
	tail.Take(make([]byte, tail.Len()), 0, 0)
	return c.Post([]verbs.WR{*wr})
}

func TestOnlyAShortReadWithGoodTuplesHasItsResponseBehindItsTail(t *testing.T) {
	sig := pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512, Check: pi.FieldGuard}, Memory: pi.Separate, Wire: true}
	conn, c := new(softConn), new(Context)
	m := NewMover(conn, verbs.Caps{}, 1<<20)
	for _, tc := range []struct {
		blocks           int
		damaged, certain bool
	}{{32, false, true}, {32, true, false}, {33, false, false}, {33, true, false}} {
		data, tuples := make([]byte, tc.blocks*512), make([]byte, tc.blocks*pi.TupleLen)
		if pi.Generate(sig.Params, data, tuples); tc.damaged {
			data[31*512]++
		}
		c.Start(&Transfer{Data: [][]byte{data}, Tuples: tuples, Signature: sig})
		if ok, err := m.Plan(c, 7); !ok || err != nil || c.Certain() != tc.certain {
			t.Fatalf("%+v: planned %v, %v, certain %v", tc, ok, err, c.Certain())
		}
		var response *verbs.WR
		last := verbs.OpWrite
		if conn.posted = nil; tc.certain {
			response, last = &verbs.WR{Op: verbs.OpSend}, verbs.OpSend
		}
		if err := m.Post(c, response); err != nil {
			t.Fatal(err)
		}
		for i, wr := range conn.posted {
			if isLast := i == len(conn.posted)-1; wr.Signal != isLast || wr.ID != 7 || isLast && wr.Op != last {
				t.Errorf("%+v: posted %+v", tc, conn.posted)
			}
		}
		if over, bad, err := m.Finish(c); !over || err != nil || (bad.Field == pi.FieldGuard && bad.Block == 31) != tc.damaged {
			t.Errorf("%+v: over %v, %+v, %v", tc, over, bad, err)
		}
	}
}
