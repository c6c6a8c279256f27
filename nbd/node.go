package nbd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	nodePrefix  = "/dev/nbd"
	sysfsPrefix = "/sys/block/nbd"

	// nodeTimeout is how long udev or the like may take to make a device node.
	nodeTimeout = 5 * time.Second
)

// node is a device as /dev and /sys show it, by its index.
type node int

// DeviceIndex returns the X of /dev/nbdX, or says what is wrong with path.
func DeviceIndex(path string) (int, error) {
	index, err := strconv.ParseUint(strings.TrimPrefix(path, nodePrefix), 10, 20) // a minor number has 20 bits
	if err != nil || node(index).path() != path {
		return 0, fmt.Errorf("%q is not an NBD device: the form is /dev/nbd0, /dev/nbd1 and so on", path)
	}
	return int(index), nil
}

// nodesOf lists the devices that show backendID. One that was disconnected
// shows it until its last close.
func nodesOf(backendID string) []node {
	dirs, _ := filepath.Glob(sysfsPrefix + "*") // the pattern is well formed
	var nodes []node
	for _, dir := range dirs {
		index, err := strconv.Atoi(strings.TrimPrefix(dir, sysfsPrefix))
		if err == nil && node(index).shows(backendID) {
			nodes = append(nodes, node(index))
		}
	}
	return nodes
}

func (n node) path() string { return nodePrefix + strconv.Itoa(int(n)) }

func (n node) sysfs(name string) string { return sysfsPrefix + strconv.Itoa(int(n)) + "/" + name }

func (n node) read(name string) (string, error) {
	b, err := os.ReadFile(n.sysfs(name))
	return strings.TrimSuffix(string(b), "\n"), err
}

func (n node) number(name string) (int64, error) {
	text, err := n.read(name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

func (n node) shows(backendID string) bool {
	id, err := n.read("backend")
	return err == nil && id == backendID
}

func (n node) shape() (size, blockSize int64, err error) {
	sectors, err := n.number("size")
	if err != nil {
		return 0, 0, err
	}
	blockSize, err = n.number("queue/logical_block_size")
	return sectors * 512, blockSize, err
}

// await returns once the device node is there and has the given size.
//
// The first open after a change of size reads the partition table. Doing it now
// spares a later Claim that read, which would hang if the server had died.
func (n node) await(size int64) error {
	var f *os.File
	err := retry(nodeTimeout, os.ErrNotExist, func() (err error) {
		f, err = os.Open(n.path())
		return err
	})
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w (the kernel has the device; a container needs the host's /dev)", err)
	} else if err != nil {
		return err
	}
	defer f.Close()
	got, err := f.Seek(0, io.SeekEnd)
	if err == nil && got != size {
		err = fmt.Errorf("%s has %d bytes, not %d", n.path(), got, size)
	}
	return err
}

// clearReadOnly undoes the BLKROSET of an earlier user, which outlives a
// disconnect. The driver resets only its own read-only flag.
func (n node) clearReadOnly() error {
	f, err := os.Open(n.path())
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("BLKROSET", unix.IoctlSetPointerInt(int(f.Fd()), unix.BLKROSET, 0))
}

// retry calls f until it fails with something other than passing, or time is up.
func retry(limit time.Duration, passing error, f func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if err := f(); !errors.Is(err, passing) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
