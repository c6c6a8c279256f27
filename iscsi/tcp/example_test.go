package tcp_test

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
)

func ExampleDialer() {
	target := clienttest.NewTarget(&clienttest.Options{Size: 1 << 20})
	defer target.Close()

	ctx := context.Background()
	session, err := iscsi.Login(ctx, tcp.Dialer{Addr: target.TCPPortal, DataDigest: true}, iscsi.Config{
		InitiatorName: "iqn.2026-01.com.example:host", TargetName: target.Name, ISID: iscsi.RandomISID(),
	})
	if err != nil {
		panic(err)
	}
	fmt.Println("DataDigest:", session.Keys().Get("DataDigest"))
	fmt.Println("logout:", session.Logout(ctx))
	// Output:
	// DataDigest: CRC32C
	// logout: <nil>
}
