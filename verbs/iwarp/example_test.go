package iwarp_test

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// iSER runs over an ordinary TCP socket, with no adapter and no privilege.
func ExampleProvider() {
	target := clienttest.NewTarget(&clienttest.Options{Size: 1 << 20})
	defer target.Close()

	portal := iser.Dialer{Provider: iwarp.Provider{}, Addr: target.Portal}
	targets, err := iscsi.Discover(context.Background(), portal, iscsi.Config{InitiatorName: "iqn.2026-01.com.example:host"})
	if err != nil {
		panic(err)
	}
	fmt.Println(len(targets), "target, through", portal.Provider.Name())
	// Output: 1 target, through iwarp
}
