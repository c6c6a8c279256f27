package option

import (
	"errors"
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// These are the ranges that are neither numbers nor a list of words.

// of puts an option's name before err, which may be nil. It cuts a message that quotes a long value.
func of(name string, err error) error {
	const maxReason = 300
	if err == nil {
		return nil
	}
	reason := err.Error()
	if len(reason) > maxReason {
		reason = strings.ToValidUTF8(reason[:maxReason/2]+"..."+reason[len(reason)-maxReason/2:], "")
	}
	return fmt.Errorf("%s: %s", name, reason)
}

func checkDevice(l *Login, name string) error {
	_, err := nbd.DeviceIndex(l.Device)
	return of(name, err)
}

// checkSocket is for the scripts that read the path from a line of output, and from JSON.
func checkSocket(l *Login, name string) error {
	if path := *l.SocketPath(); printable.Line(path) != path {
		return fmt.Errorf("%s %.300q: the path must be printable text", name, path)
	}
	return nil
}

func checkInitiatorName(l *Login, name string) error {
	if err := connect.CheckName(l.InitiatorName); err != nil {
		return fmt.Errorf("%s %w", name, err)
	}
	return nil
}

func checkISID(l *Login, name string) error {
	_, err := connect.ParseISID(l.ISID)
	return of(name, err)
}

// checkProvider also takes what a listing shows for an iscsi:// URL.
func checkProvider(l *Login, name string) error {
	if _, err := connect.Provider(l.Provider); err != nil && (l.Provider != connect.ProviderTCP || l.URL.Scheme != connect.SchemeTCP) {
		return notAmong(name, l.Provider, providers...)
	}
	return nil
}

func checkRegistration(l *Login, name string) error {
	_, err := rdmacore.ParseRegistration(l.Registration)
	return of(name, err)
}

func checkPinGuest(l *Login, name string) error {
	if l.PinGuest && l.VhostSCSI == "" && l.VhostBlk == "" {
		return fmt.Errorf("%s is for a virtual machine, so it needs --vhost-blk or --vhost-scsi", name)
	}
	return nil
}

func checkPortals(l *Login, name string) error {
	if len(l.Portals) >= lun.MaxPaths {
		return fmt.Errorf("%s can be given at most %d times", name, lun.MaxPaths-1)
	}
	for _, text := range l.Portals {
		if _, err := l.URL.ParsePath(text); err != nil {
			return of(name, errors.New(respell(err.Error(), err, spellOthers)))
		}
	}
	return nil
}
