package main

import (
	"os"
	"strings"
	"unsafe"

	"github.com/iserctl/iserctl/internal/connect"
)

// hideSecretsFromPS blots them out of /proc/self/cmdline, which every user can
// read. The strings of os.Args are that very memory, so they are replaced by
// copies, and nothing may have kept one.
func hideSecretsFromPS() {
	for i, arg := range os.Args {
		os.Args[i] = strings.Clone(arg)
		connect.Blot(unsafe.Slice(unsafe.StringData(arg), len(arg)))
	}
}
