package rdmacore_test

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs/iwarp"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// An RDMA device is used if one has the route to the portal. What this prints depends on the machine.
func ExampleServes() {
	portal := iser.Dialer{Provider: iwarp.Provider{}, Addr: "192.0.2.7:3260"}
	if rdmacore.Serves(context.Background(), portal.Addr) {
		portal.Provider = rdmacore.Provider{Registration: rdmacore.PerIO}
	}
	fmt.Println(portal.Provider.Name()) // portal is ready for iscsi.Login or lun.Open
}

func ExampleParseRegistration() {
	registration, err := rdmacore.ParseRegistration("per-io")
	if err != nil {
		panic(err)
	}
	provider := rdmacore.Provider{Registration: registration}
	fmt.Println(provider.Name(), provider.Registration)
	// Output: rdma-core per-io
}
