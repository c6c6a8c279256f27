package device

import (
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memoryDir returns a folder on tmpfs.
func memoryDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "iserctl-device")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func openUnit(t testing.TB, dir string, piType pi.Type, blockSize int, blocks int64) *store.LUN {
	u, err := store.Open(filepath.Join(dir, "disk.img"),
		store.Options{Size: blocks * int64(blockSize), BlockSize: blockSize, PIType: &piType})
	check(t, err)
	t.Cleanup(func() { u.Close() })
	return u
}

// rig is a transport for tests. It sends commands to lun and reuses one Command.
type rig struct {
	t testing.TB
	*Nexus
	unit *store.LUN // the first
	lun  scsi.LUN
	c    Command
}

// rigBlocks is the size of newRig's unit.
const rigBlocks = 4096

func newRig(t testing.TB, piType pi.Type, blockSize int) *rig {
	return serve(t, openUnit(t, memoryDir(t), piType, blockSize, rigBlocks))
}

// serve returns a rig that is past LUN 0's first unit attention.
func serve(t testing.TB, units ...*store.LUN) *rig {
	s, err := New(units)
	check(t, err)
	r := connect(t, s, "a")
	r.wantAttention(scsi.CodeReset)
	return r
}

func connect(t testing.TB, s *Server, port string) *rig {
	r := &rig{t: t, Nexus: s.Connect(port, ""), unit: s.units[0].LUN}
	t.Cleanup(r.Close)
	return r
}

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func cdb(s string) scsi.CDB { return scsi.NewCDB(unhex(s), nil) }

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// prepare starts a command and lends it buffers of stale bytes.
func (r *rig) prepare(cdb scsi.CDB, dir Direction, expected int) (finished bool) {
	r.t.Helper()
	c := &r.c
	c.LUN, c.CDB, c.Expected, c.Read, c.Write = r.lun, cdb, uint32(expected), dir == In, dir == Out
	finished = r.Prepare(c)
	if c.WireLen() > expected || c.DataLen > MaxTransfer || c.TuplesLen > store.MaxTuples ||
		(c.Dir == None) != (c.DataLen == 0) || c.Dir != None && (finished || c.Dir != dir) {
		r.t.Fatalf("% x for %d bytes: finished %v, %+v", cdb.Bytes(), expected, finished, c.Plan)
	}
	c.Data, c.Tuples = []byte(strings.Repeat("?", c.DataLen)), []byte(strings.Repeat("?", c.TuplesLen))
	return finished
}

// move does the work of a signature region.
func (r *rig) move(wire []byte) {
	c := &r.c
	dst, src := pi.Buffer{Data: wire[:c.WireLen()]}, pi.Buffer{Layout: c.Signature.Memory, Data: c.Data, Tuples: c.Tuples}
	if c.Signature.Wire {
		dst.Layout = pi.Interleaved
	}
	if c.Dir == Out {
		dst, src = src, dst
	}
	if !c.Signature.Active() {
		copy(dst.Data, src.Data)
	} else if result := pi.Copy(c.Signature.Params, dst, src); !result.OK() {
		c.FailPI(result.First)
	}
}

// in runs a command that expects up to n bytes, and returns those that came.
func (r *rig) in(cdb scsi.CDB, n int) []byte {
	r.t.Helper()
	if r.prepare(cdb, In, n) {
		return nil
	}
	if !r.TryExecute(&r.c) {
		r.Execute(&r.c)
	}
	if r.c.Status != scsi.StatusGood {
		return nil
	}
	wire := make([]byte, r.c.WireLen())
	r.move(wire)
	return wire
}

// out runs a command that sends wire.
func (r *rig) out(cdb scsi.CDB, wire []byte) {
	r.t.Helper()
	if !r.prepare(cdb, Out, len(wire)) {
		r.move(wire)
		r.Execute(&r.c)
	}
}

func (r *rig) wantGood() {
	r.t.Helper()
	if r.c.Status != scsi.StatusGood || len(r.c.Sense()) != 0 {
		sense, _ := scsi.ParseSense(r.c.Sense())
		r.t.Fatalf("% x: %v, %v", r.c.CDB.Bytes(), r.c.Status, sense)
	}
}

func (r *rig) wantSense(want scsi.Sense) {
	r.t.Helper()
	if got, _ := scsi.ParseSense(r.c.Sense()); r.c.Status != scsi.StatusCheckCondition || got != want {
		r.t.Errorf("% x: %v, %v; want %v", r.c.CDB.Bytes(), r.c.Status, got, want)
	}
}

func (r *rig) wantRefused(code scsi.Code) {
	r.t.Helper()
	r.wantSense(scsi.Sense{Key: scsi.KeyIllegalRequest, Code: code})
}

func (r *rig) wantAttention(code scsi.Code) {
	r.t.Helper()
	r.in(scsi.TestUnitReady(), 0)
	r.wantSense(scsi.Sense{Key: scsi.KeyUnitAttention, Code: code})
}

func (r *rig) wantReady() {
	r.t.Helper()
	r.in(scsi.TestUnitReady(), 0)
	r.wantGood()
}

// wantResidual takes an overflow as a negative number.
func (r *rig) wantResidual(want int) {
	r.t.Helper()
	if n, overflow := r.c.Residual(); int(n) != max(want, -want) || overflow != (want < 0) {
		r.t.Errorf("% x for %d bytes: residual %d, overflow %v; want %d", r.c.CDB.Bytes(), r.c.Expected, n, overflow, want)
	}
}

// stored returns blocks and their tuples from the files.
func (r *rig) stored(lba uint64, blocks int) (data, tuples []byte) {
	data = make([]byte, blocks*r.unit.BlockSize())
	tuples = make([]byte, r.unit.TuplesLen(len(data)))
	check(r.t, r.unit.Read(lba, data, tuples))
	return data, tuples
}
