package connect_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"testing"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve runs every layer in this process, and returns a client's socket that is
// past the NBD handshake.
func serve(t *testing.T, piMode string) net.Conn {
	dir := t.TempDir()
	unit, err := store.Open(filepath.Join(dir, "disk.img"), store.Options{Size: 4 << 20})
	check(t, err)
	t.Cleanup(func() { check(t, unit.Close()) })
	const name = "iqn.2026-01.test:target"
	tgt, err := target.Start(target.Config{Name: name, LUNs: []*store.LUN{unit}, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0"})
	check(t, err)
	t.Cleanup(func() { check(t, tgt.Close()) })

	o := connect.Options{Provider: connect.ProviderIWARP, PI: piMode, InitiatorName: "iqn.2026-01.test:initiator"}
	o.URL, err = connect.ParseURL("iser://" + tgt.Addr().String() + "/" + name + "/0")
	check(t, err)
	disk, err := connect.Open(t.Context(), o, connect.Hooks{})
	check(t, err)
	l, err := net.Listen("unix", filepath.Join(dir, "s"))
	check(t, err)
	server := nbd.NewServer(disk)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(func() {
		check(t, server.Shutdown(context.Background()))
		check(t, disk.Close(context.Background()))
	})

	c, err := net.Dial("unix", l.Addr().String())
	check(t, err)
	t.Cleanup(func() { c.Close() })
	// No zeroes, then EXPORT_NAME for the default export.
	_, err = io.WriteString(c, "\x00\x00\x00\x03IHAVEOPT\x00\x00\x00\x01\x00\x00\x00\x00")
	check(t, err)
	_, err = io.ReadFull(c, make([]byte, 18+10))
	check(t, err)
	return c
}

// The count is the whole process's, so it covers the NBD server, the initiator
// and the target together.
func TestSteadyIOMakesNoAllocation(t *testing.T) {
	for _, mode := range []string{connect.PIRequire, connect.PIOff} {
		c := serve(t, mode)
		for _, size := range []int{4096, 1 << 20} {
			request, reply := make([]byte, 28+size), make([]byte, 16+size)
			binary.BigEndian.PutUint32(request, 0x25609513)
			binary.BigEndian.PutUint32(request[24:], uint32(size))
			exchange := func(command byte, sent, received int) {
				request[7] = command
				_, err := c.Write(request[:sent])
				check(t, err)
				_, err = io.ReadFull(c, reply[:received])
				if err != nil || binary.BigEndian.Uint32(reply[4:]) != 0 {
					t.Fatalf("reply % x, error %v", reply[:16], err)
				}
			}
			if n := testing.AllocsPerRun(50, func() {
				exchange(1, len(request), 16)
				exchange(0, 28, len(reply))
			}); n != 0 {
				t.Errorf("--pi %s: a write and a read of %d bytes make %v allocations", mode, size, n)
			}
		}
	}
}
