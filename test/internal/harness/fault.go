package harness

import (
	"errors"
	"strings"
	"syscall"
)

// CheckKilledTarget kills the target under fio's load. Once the attachment's recovery timeout
// has passed, the requests in flight must fail, and so must later ones.
func (f *Filled) CheckKilledTarget() {
	t := f.Target.t
	t.Helper()
	fio := f.Attachment.StartFio("--name=load", "--rw=randrw", "--bs=16k", "--time_based", "--runtime=10m")
	fio.Await("fio's reads to arrive", func() bool { return f.Attachment.Stats().PIBlocksVerified > 1000 })
	f.Target.Kill()

	if r := fio.Wait(); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, "Input/output error") {
		t.Errorf("fio exited %d, want a failure with EIO:\n%s%s", r.Code, r.Stdout, r.Stderr)
	}
	f.Disk.ExpectError(syscall.EIO, 0, f.Target.BlockSize)
	if err := f.Disk.TryWrite(0, f.Data); !errors.Is(err, syscall.EIO) {
		t.Errorf("a write returned %v, want EIO", err)
	}
	f.Disk.Close()
	f.Attachment.Logout("--force")
}
