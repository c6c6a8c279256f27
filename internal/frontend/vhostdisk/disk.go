// Package vhostdisk has what the disks on the vhost core share: which volume a guest
// runs on, and how it hears of lost writes.
package vhostdisk

import (
	"fmt"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// These bound one request, because a reset or a stop has to wait for it. The Disk splits it further.
const (
	MaxTrim   = 1 << 30
	MaxZeroes = 32 << 20
)

// Disk is the part of a lun.Disk that every device uses.
type Disk interface {
	block.MultiQueueDisk
	block.SharedDisk
	Info() lun.Info
}

// Volume tells a LUN from all others, by whichever path it is reached.
type Volume struct {
	URL      string // empty if the LUN is known under any
	Identity string
	Serial   string // empty if it depends on the controller
}

// VolumeOf returns the Volume of a Disk that was found at url.
func VolumeOf(d Disk, url string) Volume {
	info := d.Info()
	v := Volume{url, info.Identity, info.Serial}
	if info.Identity != "" && stockid.Of(info.Vendor, info.Identity, info.Serial) == nil {
		v.URL = ""
	}
	if stockid.SerialMayDiffer(info.Vendor, info.Identity) {
		v.Serial = ""
	}
	return v
}

// String never changes, since running guests keep its hash.
func (v Volume) String() string { return fmt.Sprintf("%q %q %q", v.URL, v.Identity, v.Serial) }

// Logout is what a device's guests need to know of its end. The zero value is ready.
type Logout struct {
	ending atomic.Bool           // no takeover will follow
	loss   atomic.Pointer[error] // what the guest's last flush has then found
}

// PrepareLogout comes before a Shutdown that no takeover follows. The guest may come back
// after another login, so its writes are flushed, and it keeps word of any that are lost.
// The Disk tells of a loss only once, so lost returns it after the Shutdown.
func (l *Logout) PrepareLogout() (lost func() error) {
	l.ending.Store(true)
	return func() error {
		if err := l.loss.Load(); err != nil {
			return *err
		}
		return nil
	}
}
