// Package holder finds what keeps a block device busy. It reads only /proc and /sys,
// and neither opens the device nor looks at a file on it, so a dead disk cannot hang it.
package holder

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// maxProcesses keeps a message short if a pool of workers has the device open.
const maxProcesses = 8

// Of describes each use of a device and its partitions, as in "/dev/nbd0p1 is mounted on /srv".
// root is "/". The processes in ignore are left out, and so is whatever cannot be read.
func Of(root, device string, ignore ...int) (uses []string) {
	m := machine{root: root, ignore: ignore}
	disk := filepath.Join(root, "sys/block", filepath.Base(device))
	dirs := []string{disk}
	partitions, _ := filepath.Glob(filepath.Join(disk, "*/partition"))
	for _, file := range partitions {
		dirs = append(dirs, filepath.Dir(file))
	}
	m.readProcesses()
	for _, dir := range dirs {
		path := "/dev/" + filepath.Base(dir)
		for _, use := range append(m.claimsOn(dir), m.openersOf(path)...) {
			uses = append(uses, path+" is "+use)
		}
	}
	return uses
}

type machine struct {
	root   string
	ignore []int

	mounts []mount
	opens  map[string][]string // the processes that have a path under /dev open
}

type mount struct {
	*mountinfo.Info
	seenBy string // a process, if it is in another mount namespace than ours
}

// readProcesses takes our own mounts first, and then those of each other namespace.
func (m *machine) readProcesses() {
	m.opens = map[string][]string{}
	namespaces := map[string]bool{}
	readMounts := func(dir, seenBy string) {
		namespace, _ := os.Readlink(filepath.Join(dir, "ns/mnt"))
		if namespaces[namespace] {
			return
		}
		namespaces[namespace] = true
		text, _ := os.ReadFile(filepath.Join(dir, "mountinfo"))
		mounts, _ := mountinfo.GetMountsFromReader(bytes.NewReader(text), nil)
		for _, info := range mounts {
			m.mounts = append(m.mounts, mount{info, seenBy})
		}
	}
	readMounts(filepath.Join(m.root, "proc/self"), "")
	dirs, _ := filepath.Glob(filepath.Join(m.root, "proc/[0-9]*"))
	slices.SortStableFunc(dirs, func(a, b string) int { return len(a) - len(b) }) // by id
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		if slices.Contains(m.ignore, pid) {
			continue
		}
		process := fmt.Sprintf("process %d (%s)", pid, read(dir, "comm"))
		readMounts(dir, process)
		descriptors, _ := os.ReadDir(filepath.Join(dir, "fd"))
		for _, fd := range descriptors {
			if path, _ := os.Readlink(filepath.Join(dir, "fd", fd.Name())); strings.HasPrefix(path, "/dev/") {
				m.opens[path] = slices.Compact(append(m.opens[path], process))
			}
		}
	}
}

// claimsOn returns the kernel's own uses of the device with that folder in sysfs.
func (m *machine) claimsOn(dir string) (uses []string) {
	path, number := "/dev/"+filepath.Base(dir), read(dir, "dev")
	if places := m.mountsOf(path, number); places != nil {
		uses = append(uses, "mounted on "+strings.Join(places, " and "))
	}
	for line := range strings.Lines(read(m.root, "proc/swaps")) {
		if strings.HasPrefix(line, path+" ") {
			uses = append(uses, "swap space")
		}
	}
	holders, _ := os.ReadDir(filepath.Join(dir, "holders"))
	for _, h := range holders {
		above, name := filepath.Join(m.root, "sys/block", h.Name()), "/dev/"+h.Name()
		if mapped := read(above, "dm/name"); mapped != "" {
			name = "/dev/mapper/" + mapped
		}
		if theirs := m.claimsOn(above); theirs != nil {
			name += " (" + strings.Join(theirs, ", ") + ")"
		}
		uses = append(uses, "held by "+name)
	}
	return uses
}

// mountsOf names other namespaces only if ours has no mount, since most of theirs go with that.
func (m *machine) mountsOf(path, number string) (places []string) {
	for _, mount := range m.mounts {
		// Btrfs shows a number of its own.
		if mount.Source != path && fmt.Sprint(mount.Major, ":", mount.Minor) != number {
			continue
		}
		if mount.seenBy == "" {
			places = append(places, mount.Mountpoint)
		} else if places == nil {
			return []string{mount.Mountpoint + " in the mount namespace of " + mount.seenBy}
		}
	}
	return places
}

// openersOf cannot tell which of them has claimed the device: the kernel forgets O_EXCL after the open.
func (m *machine) openersOf(path string) []string {
	processes := m.opens[path]
	if len(processes) == 0 {
		return nil
	}
	if more := len(processes) - maxProcesses; more > 0 {
		processes = append(processes[:maxProcesses], fmt.Sprint(more, " more"))
	}
	return []string{"open in " + strings.Join(processes, " and ")}
}

func read(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}
