package iser_test

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func ExampleDialer() {
	target := clienttest.NewTarget(&clienttest.Options{Size: 1 << 20})
	defer target.Close()

	ctx := context.Background()
	session, err := iscsi.Login(ctx, iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}, iscsi.Config{
		InitiatorName: "iqn.2026-01.com.example:host", TargetName: target.Name, ISID: iscsi.RandomISID(),
	})
	if err != nil {
		panic(err)
	}
	fmt.Println("RDMAExtensions:", session.Keys().Get("RDMAExtensions"))
	fmt.Println("logout:", session.Logout(ctx))
	// Output:
	// RDMAExtensions: Yes
	// logout: <nil>
}
