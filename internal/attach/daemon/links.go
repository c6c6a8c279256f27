package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/udev"
)

// dropTimeout keeps udev from holding up a logout.
const dropTimeout = 500 * time.Millisecond

// NamesOf returns the stable names of a kernel device. It asks no process, so a
// disk keeps its names while it waits for a takeover.
func (d Dir) NamesOf(device string) (udev.Names, error) {
	slots, err := d.slots()
	if err != nil {
		return udev.Names{}, err
	}
	for _, s := range slots {
		// A device that was disconnected shows its identifier until its last close.
		r, _ := s.load()
		if d, ok := r.Frontend.Device(); ok && r.Device == device && d.HasID(device, s.id()) {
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
	if err != nil || !s.Frontend.IsDevice() || s.Device == "" {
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
