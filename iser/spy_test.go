package iser

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// spy is a provider, its one connection and the session above it. It records
// what the datamover does, and does nothing by itself.
type spy struct {
	verbs.Provider
	verbs.Endpoint
	caps    verbs.Caps
	postErr error
	short   int // bytes that a region leaves unmapped

	cfg       verbs.Config
	params    verbs.Params
	handler   verbs.Handler
	rejected  bool
	cause     error
	chains    [][]verbs.WR
	sent      []byte // the last message
	mapping   verbs.Mapping
	finished  int
	responses []string // the sense data of each
}

type spyLink struct{ *spy }

type spyRegion struct {
	*spy
	index verbs.Key
}

func (s *spy) Name() string                                            { return "spy" }
func (s *spy) Resolve(context.Context, string) (verbs.Endpoint, error) { return s, nil }
func (s *spy) Caps() verbs.Caps                                        { return s.caps }
func (s *spy) Reject()                                                 { s.rejected = true }
func (s *spy) Control(*pdu.Header, []byte) error                       { return nil }
func (s *spy) BatchEnd()                                               {}
func (s *spy) Closed(error)                                            {}
func (l spyLink) Kick()                                                {}
func (l spyLink) Nudge()                                               {}
func (l spyLink) Close(cause error)                                    { l.cause = cause }

func (s *spy) Open(cfg verbs.Config, h verbs.Handler) (verbs.Conn, error) {
	s.cfg, s.handler = cfg, h
	return spyLink{s}, nil
}

func (s *spy) Response(_ *pdu.Header, sense []byte, _ iscsi.Placement) error {
	s.responses = append(s.responses, string(sense))
	return nil
}

func (l spyLink) Regions() (regions []verbs.Region) {
	for i := range l.cfg.Regions {
		regions = append(regions, spyRegion{l.spy, verbs.Key(i + 1)})
	}
	return regions
}

func (l spyLink) Establish(_ context.Context, p verbs.Params) (verbs.Params, error) {
	l.params = p
	return p, nil
}

func (l spyLink) Post(chain []verbs.WR) error {
	l.chains = append(l.chains, slices.Clone(chain))
	l.sent = bytes.Join(chain[len(chain)-1].Local, nil)
	return l.postErr
}

func (r spyRegion) Map(m *verbs.Mapping) (verbs.Window, error) {
	r.mapping = *m
	return verbs.Window{Key: r.index<<8 | verbs.Key(m.Tag), Base: 0xabcd00000000, Mapped: len(m.Data[0]) - r.short}, nil
}

func (r spyRegion) Finish() verbs.Status {
	r.finished++
	return verbs.Status{}
}

func dialSpy(t *testing.T, caps verbs.Caps, keys iscsi.Keys) (*spy, iscsi.Datamover) {
	t.Helper()
	s := &spy{caps: caps}
	m, err := Dialer{Provider: s}.Dial(t.Context(), want, s)
	if err != nil {
		t.Fatal(err)
	}
	keys["RDMAExtensions"] = "Yes"
	if err := m.Start(keys, false); err != nil {
		t.Fatal(err)
	}
	return s, m
}

func command(m iscsi.Datamover, itt uint32, t iscsi.Transfer) {
	h := pdu.Header{0x01}
	h.Set(pdu.ITT, itt)
	m.Command(&h, nil, &t)
}

func read(n int) iscsi.Transfer  { return iscsi.Transfer{Data: make([]byte, n)} }
func write(n int) iscsi.Transfer { return iscsi.Transfer{Write: true, Data: make([]byte, n)} }

// response is a SCSI Response with two bytes of sense data, as a Send carries it.
func response(itt uint32) []byte {
	h := pdu.Header{0x21, 0x80, 7: 4}
	h.Set(pdu.ITT, itt)
	return slices.Concat([]byte{0x10, iserwire.HeaderLen - 1: 0}, h[:], []byte("\x00\x02ok"))
}

func ops(chain []verbs.WR) (ops []verbs.Op) {
	for _, wr := range chain {
		ops = append(ops, wr.Op)
	}
	return ops
}
