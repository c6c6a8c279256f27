package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
)

func bytesOnDisk(t *testing.T, path string) int64 {
	var file syscall.Stat_t
	must(t, syscall.Stat(path, &file))
	return 512 * file.Blocks
}

// A dataRange is one that a map does not call a hole.
type dataRange struct{ Off, Size int64 }

// dataOf returns those that qemu-img and nbdinfo both see.
func dataOf(t *testing.T, uri string) (found []dataRange) {
	var qemu, libnbd []struct {
		Start, Offset, Length, Type int64
		Data                        bool
	}
	must(t, json.Unmarshal([]byte(harness.Tool(t, "qemu-img", "map", "-f", "raw", "--output=json", uri)), &qemu))
	must(t, json.Unmarshal([]byte(harness.Tool(t, "nbdinfo", "--map", "--json", uri)), &libnbd))
	var second []dataRange
	for _, e := range qemu {
		if e.Data {
			found = append(found, dataRange{e.Start, e.Length})
		}
	}
	for _, e := range libnbd {
		if e.Type&1 == 0 {
			second = append(second, dataRange{e.Offset, e.Length})
		}
	}
	if !reflect.DeepEqual(found, second) {
		t.Errorf("qemu-img sees data in %v, and nbdinfo in %v", found, second)
	}
	return found
}

func TestSparseImageStaysSparseInAndOut(t *testing.T) {
	t.Parallel()
	const size = 256 << 20
	data := []dataRange{{1 << 20, 1 << 20}, {200 << 20, 512 << 10}}
	for name, serve := range map[string]func(*testing.T, *harness.Rig) (url, file string){
		"our target with PI": func(_ *testing.T, r *harness.Rig) (string, string) {
			g := r.StartTarget(harness.DefaultFormat, size)
			return g.URL, g.File
		},
		"tgt": func(t *testing.T, _ *harness.Rig) (string, string) {
			file := tgttest.Disk(t, size)
			g := tgttest.Start(t, file)
			g.Admin("update", "logicalunit", "--tid", "1", "--lun", "1", "--params", "thin_provisioning=1")
			return g.URL(1), file
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := harness.New(t)
			url, file := serve(t, r)
			a, image := r.LoginSocket(url), tgttest.Disk(t, size)
			f, err := os.OpenFile(image, os.O_WRONLY, 0)
			must(t, err)
			for i, part := range data {
				_, err := f.WriteAt(harness.Random(byte(i), int(part.Size)), part.Off)
				must(t, err)
			}
			must(t, f.Close())

			for _, tool := range [][]string{{"qemu-img", "convert", "-n", "-S", "64k", "-f", "raw", "-O", "raw"}, {"nbdcopy"}} {
				a.Open().Write(100<<20, harness.Random(9, 1<<20)) // which the copy must free
				harness.Tool(t, tool[0], append(tool[1:], image, socketURI(a))...)
				if got := dataOf(t, socketURI(a)); !reflect.DeepEqual(got, data) || bytesOnDisk(t, file) > 2<<20 {
					t.Errorf("after %s the LUN has data in %v, and takes %d bytes", tool[0], got, bytesOnDisk(t, file))
				}

				var before, after struct {
					Read int64 `json:"read_bytes"`
				}
				out := tgttest.Disk(t, size)
				r.JSON(&before, "stats", a.Device)
				harness.Tool(t, tool[0], append(tool[1:], socketURI(a), out)...)
				r.JSON(&after, "stats", a.Device)
				if read := after.Read - before.Read; read < 3<<19 || read > 4<<20 || bytesOnDisk(t, out) > 2<<20 {
					t.Errorf("%s read %d bytes for a copy that takes %d", tool[0], read, bytesOnDisk(t, out))
				}
				harness.Tool(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", image, out)
			}
		})
	}
}

func TestOffsetOfADamagedBlockReachesLibnbd(t *testing.T) {
	t.Parallel()
	harness.Need(t, "nbdcopy")
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 4<<20)
	a := r.LoginSocket(target.URL)
	a.Open().Write(0, bytes.Repeat([]byte{1}, 2<<20))
	bad := target.Stored(3001)
	bad.Data()[7] ^= 1
	target.Store(3001, bad)

	out := harness.Start(t, exec.Command("nbdcopy", "--verbose", "--request-size=2097152", socketURI(a), "null:")).Wait()
	if out.Code == 0 || !strings.Contains(out.Stderr, "a block failed its protection check (LBA 3001, offset 1536512)") {
		t.Errorf("nbdcopy exited %d:\n%s", out.Code, out.Stderr)
	}
}
