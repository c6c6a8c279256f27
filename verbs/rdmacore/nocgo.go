//go:build !cgo

package rdmacore

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/verbs"
)

// BuiltIn reports whether this program has the provider, which needs cgo.
const BuiltIn = false

var errNotBuiltIn = fmt.Errorf("%w: the rdma-core provider is not built in; build with CGO_ENABLED=1 and a C compiler", verbs.ErrNoDevice)

// Load fails.
func Load() error { return errNotBuiltIn }

// Serves reports whether an RDMA device owns the route to addr, which is "host:port".
func (Provider) Serves(context.Context, string) bool { return false }

// DeviceFor names the device that Serves finds, such as "mlx5_0". It is empty if there is none.
func (Provider) DeviceFor(context.Context, string) string { return "" }

// Resolve fails with verbs.ErrNoDevice.
func (Provider) Resolve(context.Context, string) (verbs.Endpoint, error) { return nil, errNotBuiltIn }

// Listen fails with verbs.ErrNoDevice.
func (Provider) Listen(string) (verbs.Listener, error) { return nil, errNotBuiltIn }
