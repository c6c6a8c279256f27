package record

import (
	"context"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/udev"
)

// dropTimeout keeps udev from holding up a logout.
const dropTimeout = 500 * time.Millisecond

// Names returns the stable names that the attachment's device should have.
func (s *Status) Names() (udev.Names, error) {
	u, err := option.ParseURL(s.URL)
	if err != nil {
		return udev.Names{}, fmt.Errorf("the record of %s: %w", s.Device, err)
	}
	return udev.NamesOf(udev.LUN{
		Portal: u.Portal, Target: u.Target, Number: u.LUN, AdapterPath: s.AdapterPath,
		Identity: s.Identity, Serial: s.Serial, Vendor: s.Vendor, Product: s.Product, Revision: s.Revision,
	}), nil
}

// Links returns the stable names that lead to the attachment's device now.
func (s *Status) Links() []string {
	names, err := s.Names()
	if err != nil || !s.Frontend.IsDevice() || s.Device == "" {
		return nil
	}
	return names.LinksTo(s.Device)
}

// DropLinks has udev remove the links of a device that is gone, now that its record is.
func (s *Status) DropLinks() {
	if s.Links() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), dropTimeout)
	defer cancel()
	_ = udev.Refresh(ctx, s.Device) // udev goes on without us
}
