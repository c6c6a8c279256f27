package vfs

import (
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Identity says whose page cache a file's unsynced writes are in. Within one boot,
// a part that differs shows a copy or a new mount. One that is empty is not known.
type Identity struct {
	// File is the file system, the inode and the time of its birth.
	File string
	// Mount changes when the file system is mounted anew, but not with a bind mount or
	// in a container, as the id of a mount would.
	Mount string
}

func (osFS) Identify(path string) (id Identity) {
	var (
		st     unix.Statx_t
		volume unix.Statfs_t
	)
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_BTIME, &st) != nil || unix.Statfs(path, &volume) != nil {
		return id
	}
	if st.Mode&unix.S_IFMT == unix.S_IFBLK {
		return sysfsOf(unix.Mkdev(st.Rdev_major, st.Rdev_minor)).identity()
	}
	id.File = fmt.Sprint(volume.Fsid, st.Ino, st.Btime)
	// These make a folder in sysfs for each superblock, and sysfs does not reuse its inode numbers.
	var folder string
	device, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", st.Dev_major, st.Dev_minor))
	switch uint32(volume.Type) {
	case unix.EXT4_SUPER_MAGIC:
		folder = "ext4/" + filepath.Base(device)
	case unix.XFS_SUPER_MAGIC:
		folder = "xfs/" + filepath.Base(device)
	case unix.BTRFS_SUPER_MAGIC:
		device = btrfsUUID(path)
		folder = "btrfs/" + device
	}
	var sys unix.Stat_t
	if folder != "" && device != "" && unix.Stat("/sys/fs/"+folder, &sys) == nil {
		id.Mount = fmt.Sprint(sys.Ino)
	}
	return id
}

// btrfsUUID asks with BTRFS_IOC_FS_INFO, whose answer has 1024 bytes and the UUID at 16.
func btrfsUUID(path string) string {
	const fsInfo = 0x8400941f
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	var info [1024]byte
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fsInfo, uintptr(unsafe.Pointer(&info))); errno != 0 {
		return ""
	}
	u := hex.EncodeToString(info[16:32])
	return u[:8] + "-" + u[8:12] + "-" + u[12:16] + "-" + u[16:20] + "-" + u[20:]
}
