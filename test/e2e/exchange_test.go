package e2e

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

const (
	// Every exchange crosses the LBA at which a 32-bit reference tag wraps, and its victim lies beyond.
	firstLBA          = 1<<32 - 3
	fewBlocks, victim = 8, 5

	appTag, appMask = 0x5a17, 0xff00
	allFields       = pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag
)

// An exchange moves blocks from firstLBA on through the public API, with one signature.
type exchange struct {
	*harness.Target
	t       *testing.T
	session *iscsi.Session
	sig     pi.Signature
	seed    *byte
}

// protectedFormats returns every protection type with every block size.
func protectedFormats() []harness.Format {
	return append([]harness.Format{{BlockSize: 512, PIType: 2}, {BlockSize: 4096, PIType: 2}}, harness.ProtectedFormats...)
}

// forEachProtectedSession runs the tests on each format, transport and operation.
func forEachProtectedSession(t *testing.T, tests map[string]func(*testing.T, *exchange)) {
	for _, f := range protectedFormats() {
		t.Run(f.String(), func(t *testing.T) {
			t.Parallel()
			size, seed := fmt.Sprint((1<<32+1024)*f.BlockSize), new(byte)
			target := harness.New(t).Serve(inMemory(t, "huge.img"), f, "--size", size, "--tcp-listen", "127.0.0.1:0")
			for transport, dialer := range map[string]iscsi.Dialer{
				"iser": iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal()},
				"tcp":  tcp.Dialer{Addr: portalOf(target.TCPURL())},
			} {
				session := startSession(t, dialer, target.Name())
				for operation, sig := range operations {
					for name, test := range tests {
						t.Run(transport+"/"+operation+"/"+name, func(t *testing.T) {
							test(t, &exchange{target, t, session, sig, seed})
						})
					}
				}
			}
		})
	}
}

func portalOf(url string) string { return strings.Split(url, "/")[2] }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startSession logs in, and takes the unit attention that greets a new session.
func startSession(t *testing.T, d iscsi.Dialer, target string) *iscsi.Session {
	isid := [6]byte{0: 0x80}
	rand.Read(isid[1:])
	s, err := iscsi.Login(t.Context(), d, iscsi.Config{
		InitiatorName: "iqn.2026-12.test:signature", TargetName: target, ISID: isid,
	})
	must(t, err)
	t.Cleanup(func() { s.Close(errors.New("the test is over")) })
	_ = s.Do(t.Context(), &iscsi.Task{CDB: scsi.TestUnitReady()})
	return s
}

// refTag returns the reference tag of block i. Only type 1 ties it to the LBA.
func (x *exchange) refTag(i int) uint32 {
	return [...]uint32{1: firstLBA + uint32(i), 2: 0xc0ffee00 + uint32(i), 3: 0x0badcafe}[x.PIType]
}

// blocks returns new data with good tuples.
func (x *exchange) blocks(n int) []harness.Block {
	*x.seed++
	blocks := x.split(harness.Random(*x.seed, n*(x.BlockSize+pi.TupleLen)))
	for i, b := range blocks {
		pi.Tuple{Guard: pi.Guard(b.Data()), AppTag: appTag, RefTag: x.refTag(i)}.Encode(b[x.BlockSize:])
	}
	return blocks
}

// asTheTargetTags returns what is stored when the blocks arrive without their tuples.
func (x *exchange) asTheTargetTags(blocks []harness.Block) []harness.Block {
	blocks = x.split(slices.Concat(blocks...))
	for i, b := range blocks {
		tuple := pi.Tuple{Guard: pi.Guard(b.Data()), RefTag: firstLBA}
		if x.PIType != 3 {
			tuple.RefTag += uint32(i)
		}
		tuple.Encode(b[x.BlockSize:])
	}
	return blocks
}

func (x *exchange) split(wire harness.Block) []harness.Block {
	return slices.Collect(slices.Chunk(wire, x.BlockSize+pi.TupleLen))
}

func (x *exchange) store(blocks []harness.Block) {
	for i, b := range blocks {
		x.Store(firstLBA+int64(i), b)
	}
}

func (x *exchange) stored(n int) (blocks []harness.Block) {
	for i := range int64(n) {
		blocks = append(blocks, x.Stored(firstLBA+i))
	}
	return blocks
}

// expect compares blocks, and their tuples if got has them.
func (x *exchange) expect(what string, got, want []harness.Block) {
	x.t.Helper()
	for i := range want {
		if !bytes.Equal(got[i], want[i][:len(got[i])]) {
			x.t.Fatalf("%s block %d differs: it ends in %x, want %x", what, i, got[i][x.BlockSize-4:], want[i][x.BlockSize-4:])
		}
	}
}

func (x *exchange) must(task *iscsi.Task) {
	x.t.Helper()
	if task.Err != nil || !task.PI.OK() || task.Moved != task.WireLen() {
		x.t.Fatalf("%v: error %v, %+v, %d of %d bytes", task.CDB.Opcode(), task.Err, task.PI, task.Moved, task.WireLen())
	}
}

// write sends blocks. protect says what the target checks, and check what the initiator does.
func (x *exchange) write(blocks []harness.Block, protect scsi.Protect, check pi.Field) *iscsi.Task {
	return x.run(true, blocks, protect, check)
}

// read returns n blocks, which have tuples if the memory has.
func (x *exchange) read(n int, protect scsi.Protect, check pi.Field) (blocks []harness.Block, task *iscsi.Task) {
	task = x.run(false, x.split(make([]byte, n*(x.BlockSize+pi.TupleLen))), protect, check)
	for i, data := range slices.Collect(slices.Chunk(task.Data, len(task.Data)/n)) {
		if x.sig.Memory == pi.Separate {
			data = append(data, task.Tuples[i*pi.TupleLen:][:pi.TupleLen]...)
		}
		blocks = append(blocks, data)
	}
	return blocks, task
}

func (x *exchange) run(write bool, blocks []harness.Block, protect scsi.Protect, check pi.Field) *iscsi.Task {
	task := &iscsi.Task{Transfer: iscsi.Transfer{Write: write, Signature: x.sig}}
	task.Signature.Params = pi.Params{
		Type: pi.Type(x.PIType), BlockSize: x.BlockSize, RefTag: x.refTag(0), AppTag: appTag, AppMask: appMask, Check: check,
	}
	for _, b := range blocks {
		task.Data = append(task.Data, b.Data()...)
		switch x.sig.Memory {
		case pi.Interleaved:
			task.Data = append(task.Data, b[x.BlockSize:]...)
		case pi.Separate:
			task.Tuples = append(task.Tuples, b[x.BlockSize:]...)
		}
	}
	rw := scsi.RW{Write: write, LBA: firstLBA, Blocks: uint32(len(blocks)), RefTag: x.refTag(0), AppTag: appTag, AppMask: appMask}
	if x.sig.Wire {
		rw.Protect = protect
	}
	if task.CDB = rw.CDB16(); x.PIType == 2 && x.sig.Wire {
		task.CDB = rw.CDB32()
	}
	_ = x.session.Do(x.t.Context(), task) // the result is in task
	return task
}
