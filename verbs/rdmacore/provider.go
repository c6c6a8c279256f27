package rdmacore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/verbs"
)

// Provider drives RDMA devices. Its zero value is ready to use. If a device does not
// have the mode that is asked for, the error of Resolve is also [errors.ErrUnsupported].
type Provider struct {
	// Registration says how a region gets its key.
	Registration Registration
	// PIOffload hands signature work to an mlx5 adapter, and refuses a device
	// that cannot do it or fails its self-test. It needs Registration Auto.
	// It has not run on hardware.
	PIOffload bool
	// Bind, if set, is the local address or the interface by which Resolve's connections leave.
	Bind string
}

var _ verbs.Provider = Provider{}

// Name returns "rdma-core".
func (Provider) Name() string { return "rdma-core" }

// Serves is Provider.Serves without a Bind.
func Serves(ctx context.Context, addr string) bool { return Provider{}.Serves(ctx, addr) }

// DeviceFor is Provider.DeviceFor without a Bind.
func DeviceFor(ctx context.Context, addr string) string { return Provider{}.DeviceFor(ctx, addr) }

// Registration is a way to give a peer access to a region.
type Registration uint8

const (
	// Auto is Window if the device has type-2 memory windows that work, and else PerIO.
	Auto Registration = iota
	// Window binds a type-2 memory window for each use.
	Window
	// PerIO registers a memory region for each use, at two system calls.
	PerIO
	// Standing has one key for the life of the connection, so the peer can read
	// and write the buffers of all commands at any time.
	Standing
)

var registrationNames = []string{Auto: "auto", Window: "window", PerIO: "per-io", Standing: "standing"}

// String returns the name that ParseRegistration takes.
func (r Registration) String() string {
	if int(r) < len(registrationNames) {
		return registrationNames[r]
	}
	return fmt.Sprintf("registration(%d)", uint8(r))
}

// ParseRegistration takes "auto", "window", "per-io" or "standing".
func ParseRegistration(name string) (Registration, error) {
	if i := slices.Index(registrationNames, name); i >= 0 {
		return Registration(i), nil
	}
	return Auto, fmt.Errorf("unknown registration %q; use one of %s", name, strings.Join(registrationNames, ", "))
}
