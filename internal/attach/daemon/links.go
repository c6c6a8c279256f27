package daemon

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/udev"
	"github.com/iserctl/iserctl/nbd"
)

// dropTimeout keeps udev from holding up a logout.
const dropTimeout = 500 * time.Millisecond

// NamesOf returns the stable names of a kernel device. It asks no process, so a
// disk keeps its names while it waits for a takeover.
func (d Dir) NamesOf(device string) (udev.Names, error) {
	if _, err := nbd.DeviceIndex(device); err != nil {
		return udev.Names{}, exit.With(exit.BadArgument, err)
	}
	backend, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "backend"))
	slots, err := d.slots()
	if err != nil {
		return udev.Names{}, err
	}
	for _, s := range slots {
		if s.backendID() != strings.TrimSpace(string(backend)) {
			continue
		}
		// A device that was disconnected shows its identifier until its last close.
		if r, err := s.load(); err == nil && r.Device == device {
			return r.names()
		}
	}
	return udev.Names{}, exit.Errorf(exit.NoSession, "%s is not attached", device)
}

func (s *Status) names() (udev.Names, error) {
	u, err := option.ParseURL(s.URL)
	if err != nil {
		return udev.Names{}, fmt.Errorf("the record of %s: %w", s.Device, err)
	}
	return udev.NamesOf(u.Portal, u.Target, u.LUN, s.Identity), nil
}

// Links returns the stable names that lead to the attachment's device now.
func (s *Status) Links() []string {
	names, err := s.names()
	if err != nil || !strings.HasPrefix(s.Device, "/dev/nbd") {
		return nil
	}
	return names.LinksTo(s.Device)
}

// dropLinks has udev remove the links of a device that is gone, now that its record is.
func (s *Status) dropLinks() {
	if s.Links() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	_ = udev.Refresh(ctx, s.Device) // udev goes on without us
}
