package daemon

import (
	"fmt"
	"path/filepath"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/internal/host/unixsock"
	"github.com/iserctl/iserctl/nbd"
)

// Options describes an attachment.
type Options struct {
	connect.Options
	// At most one of these is set. With neither, the kernel picks a device.
	Device, Socket string

	LogFormat string // empty is text

	// Force attaches the LUN although the kernel's initiator has the LUN too.
	Force bool
	// Volume is what the LUN must still be, as far as its fields are set.
	Volume Volume
	// SavedAs is the record's name, in the process that a service manager runs for it.
	// That process takes the disk from any other, unmounts it before a signal ends it,
	// and counts a logout as success whatever that reports to the one who asked.
	SavedAs string
}

// Resolve checks o as the user gave it and fills in the defaults.
// Login and Serve take only resolved Options.
func (o *Options) Resolve() (warnings []string, err error) {
	if warnings, err = o.Options.Resolve(); err != nil {
		return nil, err
	}
	if err := logging.CheckFormat(o.LogFormat); err != nil {
		return nil, err
	}
	switch {
	case o.Device != "" && o.Socket != "":
		return nil, exit.Errorf(exit.BadArgument, "give --device or --nbd-socket, not both")
	case o.Device != "":
		if _, err := nbd.DeviceIndex(o.Device); err != nil {
			return nil, exit.Errorf(exit.BadArgument, "--device: %w", err)
		}
	case o.Socket != "":
		if o.Socket, err = filepath.Abs(o.Socket); err != nil {
			return nil, err
		}
		// Scripts read the path from a line of output, and from JSON.
		if printable.Line(o.Socket) != o.Socket {
			return nil, exit.Errorf(exit.BadArgument, "--nbd-socket %q: the path must be printable text", o.Socket)
		}
		if len(o.Socket) > unixsock.MaxPath {
			warnings = append(warnings, fmt.Sprintf("the socket's path is longer than %d bytes, so clients must use a relative one", unixsock.MaxPath))
		}
	}
	return warnings, nil
}

func (o *Options) isService() bool { return o.SavedAs != "" }

// differences names the options in which a live attachment is not what o asks for.
func (o *Options) differences(have record) []string {
	var names []string
	for _, option := range []struct {
		name string
		same bool
	}{
		{"--nbd-socket", have.IsSocket == (o.Socket != "") && (o.Socket == "" || samePath(o.Socket, have.Device))},
		{"--device", o.Device == "" || o.Device == have.Device},
		{"--pi", o.PI == have.PIMode},
		{"--read-only", o.ReadOnly == have.AskedReadOnly},
		{"--provider", o.Provider == have.Provider},
		{"--initiator-name", o.hasName(have.InitiatorName)},
		{"force_usn", o.URL.Serial == "" || o.URL.Serial == have.Serial},
	} {
		if !option.same {
			names = append(names, option.name)
		}
	}
	return append(names, o.Settings().Differences(have.Settings)...)
}

// samePath reports whether two absolute paths name one file, which need not exist any more.
func samePath(a, b string) bool { return realPath(a) == realPath(b) }

func realPath(path string) string {
	if whole, err := filepath.EvalSymlinks(path); err == nil {
		return whole
	}
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
