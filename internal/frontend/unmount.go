package frontend

import (
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// Unmount unmounts the filesystems on a device and its partitions, but for those
// that are busy or hidden under another mount.
func Unmount(device string) {
	source := regexp.MustCompile(`^` + regexp.QuoteMeta(device) + `(p\d+)?$`)
	mounts, _ := mountinfo.GetMounts(nil) // without them the flush still happens
	var later []string                    // the mounts that stay
	for _, m := range slices.Backward(mounts) {
		// Its path would lead into the mount that hides it.
		hidden := slices.ContainsFunc(later, func(dir string) bool { return strings.HasPrefix(m.Mountpoint+"/", dir+"/") })
		ours := strings.HasPrefix(m.Source, "/dev/") && source.MatchString(safefile.RealPath(m.Source))
		if hidden || !ours || unix.Unmount(m.Mountpoint, unix.UMOUNT_NOFOLLOW) != nil {
			later = append(later, m.Mountpoint)
		}
	}
}
