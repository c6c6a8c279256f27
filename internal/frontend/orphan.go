package frontend

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
)

// checkNothingCached fails if the kernel has writes for a device or its partitions that
// it has not passed on. Before Linux 6.5 it cannot tell.
func checkNothingCached(device string) error {
	for _, path := range append(partitionsOf(device), device) {
		f, err := os.Open(path)
		if err != nil {
			continue
		}
		var pages unix.Cachestat_t
		err = unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &pages, 0)
		if f.Close(); err == nil && pages.Dirty+pages.Writeback > 0 {
			return exit.Errorf(exit.Busy, "writes to %s wait in the kernel's cache", path)
		}
	}
	return nil
}

func partitionsOf(device string) []string {
	paths, _ := filepath.Glob(filepath.Join("/sys/block", filepath.Base(device), "*/partition"))
	for i, path := range paths {
		paths[i] = filepath.Join("/dev", filepath.Base(filepath.Dir(path)))
	}
	return paths
}

// claimOrphan is Claim for a device without a process, whose removal would also lose what is cached.
func claimOrphan(d Device, path string) (*os.File, error) {
	claim, err := d.Claim(path)
	if err != nil {
		return nil, err
	}
	if err := checkNothingCached(path); err != nil {
		claim.Close()
		return nil, err
	}
	return claim, nil
}

// orphanInUse adds the ways out to the reason why a dead process's device is not removed.
func orphanInUse(path string, err error) error {
	return fmt.Errorf("the process of %s is dead: %w; repeat the login first, or use \"iserctl logout --force %[1]s\"", path, err)
}
