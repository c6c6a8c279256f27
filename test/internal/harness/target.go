package harness

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/pi"
)

// A Format is the block size and protection type of a LUN.
type Format struct {
	BlockSize int
	PIType    int
}

// DefaultFormat is what the target makes unless told otherwise.
var DefaultFormat = Format{512, 1}

// ProtectedFormats lists the formats that have tuples.
var ProtectedFormats = []Format{{512, 1}, {512, 3}, {4096, 1}, {4096, 3}}

// String returns a name for a subtest.
func (f Format) String() string { return fmt.Sprintf("type%d-%d", f.PIType, f.BlockSize) }

// A Target is a running "iserctl target" with one LUN.
type Target struct {
	*Process
	Format
	File string
	URL  string
}

// StartTarget serves a new LUN of that many bytes on a free loopback port.
func (r *Rig) StartTarget(f Format, size int64, args ...string) *Target {
	r.t.Helper()
	return r.Serve(r.Path("disk.img"), f, append(args, "--size", strconv.FormatInt(size, 10))...)
}

// Serve starts a target on a file. Unless the test ends it first, it must stop cleanly afterwards.
func (r *Rig) Serve(file string, f Format, args ...string) *Target {
	r.t.Helper()
	p := r.Start(append([]string{"target", "--lun", file, "--listen", "127.0.0.1:0",
		"--block-size", strconv.Itoa(f.BlockSize), "--pi-type", strconv.Itoa(f.PIType)}, args...)...)
	target := &Target{Process: p, Format: f, File: file}
	p.Await("the target's URL", func() (found bool) {
		target.URL, _, found = strings.Cut(p.stdout.String(), "\n")
		return found
	})
	r.t.Cleanup(func() {
		if p.running() {
			target.Stop()
		}
		if r.t.Failed() {
			r.t.Logf("the target printed:\n%s", &p.stderr)
		}
	})
	return target
}

// Stop asks the target to end, and checks that it does so cleanly.
func (g *Target) Stop() {
	g.t.Helper()
	g.signal(syscall.SIGTERM)
	g.Succeed()
}

// Portal returns the target's host:port.
func (g *Target) Portal() string { return strings.Split(g.URL, "/")[2] }

// Name returns the target's iSCSI name.
func (g *Target) Name() string { return strings.Split(g.URL, "/")[3] }

// Via returns the LUN's URL through another portal, such as a proxy.
func (g *Target) Via(portal string) string { return strings.Replace(g.URL, g.Portal(), portal, 1) }

// A Block is a logical block as it travels on the wire: its data, then its tuple.
type Block []byte

// Data returns the block without its tuple.
func (b Block) Data() []byte { return b[:len(b)-pi.TupleLen] }

// Tuple returns the block's protection information.
func (b Block) Tuple() pi.Tuple { return pi.DecodeTuple(b[len(b.Data()):]) }

// Stored reads a block straight from the target's files.
func (g *Target) Stored(lba int64) Block {
	g.t.Helper()
	b := make(Block, g.BlockSize+pi.TupleLen)
	g.access(lba, b, (*os.File).ReadAt)
	return b
}

// Store writes a block straight to the target's files, behind its back.
func (g *Target) Store(lba int64, b Block) {
	g.t.Helper()
	g.access(lba, b, (*os.File).WriteAt)
}

func (g *Target) access(lba int64, b Block, op func(*os.File, []byte, int64) (int, error)) {
	g.t.Helper()
	for path, part := range map[string][]byte{g.File: b[:g.BlockSize], g.File + ".protection": b[g.BlockSize:]} {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		check(g.t, err)
		_, err = op(f, part, lba*int64(len(part)))
		f.Close()
		check(g.t, err)
	}
}
