//go:build guest

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/rogpeppe/go-internal/testscript"
)

// Only the guest's scripts have it, since the socket's path is fixed.
func init() { scriptCommands["journald"] = command(journald) }

// journald LAST stands in for the journal. It copies entries to journal.log,
// and stalls once it has had one that holds the text LAST.
func journald(ts *testscript.TestScript, args []string) {
	const path = "/run/systemd/journal/socket"
	ts.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	socket, err := net.ListenPacket("unixgram", path)
	ts.Check(err)
	log, err := os.Create(ts.MkAbs("journal.log"))
	ts.Check(err)
	var reader sync.WaitGroup
	ts.Defer(func() {
		_ = errors.Join(socket.Close(), os.Remove(path))
		reader.Wait()
		_ = log.Close()
	})
	reader.Go(func() {
		for entry := make([]byte, 64<<10); ; {
			n, _, err := socket.ReadFrom(entry)
			if fmt.Fprintf(log, "%s\n", entry[:n]); err != nil || bytes.Contains(entry[:n], []byte(args[0])) {
				return
			}
		}
	})
}
