package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
)

func (e *exam) runtimeFolder(ctx context.Context) []Finding {
	elsewhere := func(f Finding) []Finding {
		return f.fix("Use a new folder in this shell", "export "+rundir.Env+`="$(mktemp -d)"`).only()
	}
	dir, err := rundir.Default()
	if err == nil {
		e.entries, err = attach.List(ctx, dir)
	}
	path := string(dir)
	if err != nil {
		if e.isOursButOpen(path) {
			return failure(err).fix("Keep others out", e.asUs("chmod", "go-w", path)).only()
		}
		return elsewhere(failure(err))
	}
	e.listed = true
	// A login makes what is missing of the path.
	err = fs.ErrNotExist
	for p := path; errors.Is(err, fs.ErrNotExist); p = filepath.Dir(p) {
		err = unix.Access(p, unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return elsewhere(failed(exit.Permission, "cannot write to %s: %v", path, err))
	}
	return ok("%s", path).only()
}

func (e *exam) isOursButOpen(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir() && info.Mode()&0o022 != 0 && info.Mode()&fs.ModeSticky == 0 && // not /tmp
		int(info.Sys().(*syscall.Stat_t).Uid) == e.uid
}
