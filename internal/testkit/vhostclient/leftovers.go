package vhostclient

import (
	"os"
	"path/filepath"
	"strings"
)

// Shared lists the memfds and eventfds that this process has open or mapped. A test
// with a back end in its own process compares that before and after.
func Shared() (list []string) {
	fds, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range fds {
		if name, _ := os.Readlink(fd); strings.Contains(name, "memfd:") || strings.Contains(name, "eventfd") {
			list = append(list, name)
		}
	}
	maps, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if _, name, found := strings.Cut(line, "memfd:"); found {
			list = append(list, "a mapping of "+strings.TrimSpace(name))
		}
	}
	return list
}
