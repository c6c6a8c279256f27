package nbd

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/block"
)

// run returns what a program that others wrote printed.
func run(t *testing.T, tool string, args ...string) []byte {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		t.Skipf("%s is not installed", tool)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir(), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", tool, args, err, out, &stderr)
	}
	return out
}

func (r *rig) uri() string { return "nbd+unix:///?socket=" + r.path }

// expectSeen checks that the disk got a request like each of want.
func (r *rig) expectSeen(want ...Request) {
	r.t.Helper()
	seen := r.disk.requests()
	for _, w := range want {
		if !slices.ContainsFunc(seen, func(s block.Request) bool {
			return s.Op == w.Op && s.Off == w.Off && s.Size == w.Size && (s.FUA || !w.FUA) && (s.NoHole || !w.NoHole)
		}) {
			r.t.Errorf("the disk got no %+v in %+v", w, seen)
		}
	}
}

func TestNbdinfoListsTheExport(t *testing.T) {
	type export struct {
		Name      string `json:"export-name"`
		Size      int64  `json:"export-size"`
		ReadOnly  bool   `json:"is_read_only"`
		Flush     bool   `json:"can_flush"`
		FUA       bool   `json:"can_fua"`
		Trim      bool   `json:"can_trim"`
		Zero      bool   `json:"can_zero"`
		MultiConn bool   `json:"can_multi_conn"`
		Minimum   int    `json:"block_size_minimum"`
		Preferred int    `json:"block_size_preferred"`
		Maximum   int    `json:"block_size_maximum"`
	}
	var got struct{ Exports []export }
	must(t, json.Unmarshal(run(t, "nbdinfo", "--list", "--json", newRig(t, plain).uri()), &got))
	want := []export{{"", 1 << 20, false, true, true, true, true, true, 512, 4096, 32 << 20}}
	if !slices.Equal(got.Exports, want) {
		t.Errorf("nbdinfo saw %+v, want %+v", got.Exports, want)
	}
}

func TestNbdcopyMovesAnImageBothWays(t *testing.T) {
	r, image, file := newRig(t, sized(8<<20)), noise(1, 8<<20), filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(file, image, 0o600))
	run(t, "nbdcopy", "--flush", "--connections=4", "--threads=4", file, r.uri())
	if !bytes.Equal(r.disk.bytes(0, len(image)), image) {
		t.Error("the disk does not hold the image")
	}
	if !bytes.Equal(run(t, "nbdcopy", r.uri(), "-"), image) {
		t.Error("the copy from the disk differs")
	}
}

func TestQemuUsesEveryCommand(t *testing.T) {
	r := newRig(t, sized(40<<20))
	args := []string{"-f", "raw", "--cache=writeback", "--discard=unmap", r.uri()}
	for _, command := range []string{
		"write -P 0x5a 0 32M", "read -P 0x5a 0 32M", "write -f -P 1 512 512", "write -P 2 1001 3",
		"write -z 1M 64k", "read -P 0 1M 64k", "discard 2M 1M", "flush",
	} {
		args = append(args, "-c", command)
	}
	run(t, "qemu-io", args...)
	r.expectSeen(
		block.Request{Op: block.OpWrite, Size: 32 << 20}, block.Request{Op: block.OpRead, Size: 32 << 20},
		block.Request{Op: block.OpWrite, FUA: true, Off: 512, Size: 512},
		block.Request{Op: block.OpWriteZeroes, NoHole: true, Off: 1 << 20, Size: 64 << 10},
		block.Request{Op: block.OpTrim, Off: 2 << 20, Size: 1 << 20}, block.Request{Op: block.OpFlush},
	)
	if got := r.disk.bytes(1000, 5); !bytes.Equal(got, []byte{1, 2, 2, 2, 1}) {
		t.Errorf("the unaligned write left %x", got)
	}
}

// verifyWithFio runs two jobs on 16 MiB each.
func verifyWithFio(t *testing.T, r *rig, args ...string) {
	t.Helper()
	run(t, "fio", append([]string{
		"--name=verify", "--rw=randwrite", "--bsrange=512-1m", "--iodepth=32", "--verify=crc32c",
		"--numjobs=2", "--size=16m", "--offset_increment=16m",
	}, args...)...)
	var moved [2]int64
	for _, req := range r.disk.requests() {
		if req.Op == block.OpRead || req.Op == block.OpWrite {
			moved[req.Op] += req.Size
		}
	}
	if min(moved[block.OpRead], moved[block.OpWrite]) < 30<<20 {
		t.Errorf("fio read and wrote only %d bytes", moved)
	}
}

func TestFioVerifiesThroughTheSocket(t *testing.T) {
	if !bytes.Contains(run(t, "fio", "--enghelp"), []byte("nbd")) {
		t.Skip("fio's nbd engine is not installed")
	}
	r := newRig(t, sized(32<<20))
	verifyWithFio(t, r, "--ioengine=nbd", "--uri="+r.uri())
}
