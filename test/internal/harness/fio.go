package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/test/internal/fio"
)

const fioDepth = 32

// StartFio starts fio on the attachment, at depth 32, with these further options and jobs.
// They may name another engine or depth.
func (a *Attachment) StartFio(args ...string) *Process {
	a.rig.t.Helper()
	Need(a.rig.t, "fio")
	return a.startFio(exec.Command("fio"), args)
}

// StartNewerFio is StartFio with a version that can bring its own tuples, in the guest with Linux 7.
func (a *Attachment) StartNewerFio(args ...string) *Process {
	a.rig.t.Helper()
	return a.startFio(exec.Command(filepath.Join(os.Getenv("LAB"), "newer"), "fio"), args)
}

func (a *Attachment) startFio(cmd *exec.Cmd, args []string) *Process {
	a.rig.t.Helper()
	disk := []string{"--ioengine=libaio", "--direct=1", "--filename=" + a.Device}
	if a.isSocket() {
		disk = []string{"--ioengine=nbd", "--uri=nbd+unix:///?socket=" + a.Device}
	}
	cmd.Args = slices.Concat(cmd.Args, disk, []string{"--thread", "--iodepth=" + strconv.Itoa(fioDepth)}, args)
	cmd.Dir = a.rig.dir // a failed run leaves files
	return Start(a.rig.t, cmd)
}

// VerifyWithFio has fio write and verify the first size bytes, with requests from one block to 4 MiB:
// once in order, and once at random with the verifying reads among the writes. It checks that the
// load really was that, and that PI covered every block read if the attachment has PI.
func (a *Attachment) VerifyWithFio(blockSize int, size int64, options ...string) {
	t := a.rig.t
	t.Helper()
	before := a.Stats()
	report, sizeLog := a.rig.Path("fio.json"), a.rig.Path("sizes")
	split := fmt.Sprintf("%d/30:%d/20:12k/15:%d/15:%d/12:%d/4:4m/4", blockSize, 7*blockSize, 64<<10+blockSize, 256<<10-blockSize, 1<<20+blockSize)
	a.StartFio(append(options, "--output-format=json", "--output="+report, "--size="+strconv.FormatInt(size, 10),
		"--bssplit="+split, "--blockalign="+strconv.Itoa(blockSize), "--verify=crc32c", "--verify_fatal=1",
		"--name=sequential", "--rw=write", "--write_lat_log="+sizeLog,
		"--name=random", "--stonewall", "--rw=randwrite", "--verify_backlog=64", "--end_fsync=1")...).Succeed()

	jobs, err := fio.ReadReport(report, 2)
	check(t, err)
	var read int64
	for _, job := range jobs {
		read += job.Read.Bytes
		if job.Write.Bytes < size/2 || job.Read.Bytes < job.Write.Bytes {
			t.Errorf("fio's %s job wrote %d of %d bytes and verified %d", job.Name, job.Write.Bytes, size, job.Read.Bytes)
		}
	}
	if !slices.ContainsFunc(jobs, func(j fio.Job) bool { return j.Depths[strconv.Itoa(fioDepth)] > 0 }) {
		t.Errorf("fio never reached depth %d", fioDepth)
	}
	sizes, err := os.ReadFile(sizeLog + "_lat.1.log")
	check(t, err)
	for _, n := range []int{blockSize, 4 << 20} {
		// A line is: time, latency, 1 for a write, bytes, and so on.
		if !strings.Contains(string(sizes), fmt.Sprintf(", 1, %d,", n)) {
			t.Errorf("fio made no write of %d bytes", n)
		}
	}

	after := a.Stats()
	if n := after.PIErrors - before.PIErrors; n != 0 {
		t.Errorf("pi_errors rose by %d", n)
	}
	if got, want := after.PIBlocksVerified-before.PIBlocksVerified, read/int64(blockSize); a.PIType != 0 && got < want {
		t.Errorf("pi_blocks_verified rose by %d, but fio read %d blocks", got, want)
	}
}
