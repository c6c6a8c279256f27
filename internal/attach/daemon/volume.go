package daemon

import (
	"os"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/kerneldisk"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// admit decides whether the LUN that was opened may be exported.
func (a *attachment) admit(info lun.Info) error {
	if err := checkVolume(a.opts.Volume, &a.opts.Options, info); err != nil {
		return err
	}
	if a.opts.Force || a.predecessor != nil { // a disk in use needs its process, whatever has come since
		return nil
	}
	if held := kerneldisk.Find(os.DirFS("/sys"), a.opts.URL.Target, info); held != nil {
		return exit.Errorf(exit.Busy, "the kernel's initiator has this LUN as %s, and writing through both destroys data; "+
			"log out there with iscsiadm first, or use --force", strings.Join(held, " and "))
	}
	return nil
}

// checkVolume refuses a LUN that is not v. One that has gained PI is welcome.
func checkVolume(v option.Volume, o *connect.Options, info lun.Info) error {
	const advice = `if that is as it should be, take the [volume] table out of the saved attachment`
	switch {
	case v.Identity != "" && v.Identity != info.Identity:
		return exit.Errorf(exit.FatalLogin, "the LUN is the volume %q, but %.300q was saved; %s", info.Identity, v.Identity, advice)
	case !v.HasSerial(o, info):
		return exit.Errorf(exit.FatalLogin, "the LUN has the serial number %q, but %.300q was saved; %s", info.Serial, v.Serial, advice)
	case v.PIType != pi.None && info.FormattedPI == pi.None:
		return exit.Errorf(exit.FatalLogin, "the LUN has no PI, but had type %d when it was saved; %s", v.PIType, advice)
	}
	return nil
}
