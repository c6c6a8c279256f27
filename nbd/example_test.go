package nbd_test

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// A LUN is served to any NBD client, such as qemu-img or nbdcopy.
func ExampleServer() {
	target := clienttest.NewTarget(nil)
	defer target.Close()
	ctx := context.Background()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:   []iscsi.Dialer{iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}},
		Session: iscsi.Config{InitiatorName: "iqn.2026-01.com.example:host", TargetName: target.Name},
	})
	if err != nil {
		panic(err)
	}
	defer disk.Close(ctx)

	// Whoever can connect can use the disk. A Unix socket has permissions.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	server := nbd.NewServer(disk)
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Shutdown(ctx) }()

	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		panic(err)
	}
	defer client.Close()
	greeting, err := io.ReadAll(io.LimitReader(client, 8))
	fmt.Println(string(greeting), err)
	// Output: NBDMAGIC <nil>
}
