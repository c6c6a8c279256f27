package daemon

import (
	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// Volume tells the storage behind a LUN number from other storage.
type Volume struct {
	Identity, Serial string
	PIType           pi.Type // in use
}

// Volume returns the one that the attachment has.
func (s *Status) Volume() Volume { return Volume{s.Identity, s.Serial, s.PIType} }

// check refuses a LUN that is not v. One that has gained PI is welcome.
func (v Volume) check(info lun.Info) error {
	const advice = `if that is as it should be, accept it with "iserctl login --persist"`
	switch {
	case v.Identity != "" && v.Identity != info.Identity:
		return exit.Errorf(exit.FatalLogin, "the LUN is the volume %q, but %q was saved; %s", info.Identity, v.Identity, advice)
	case v.Serial != "" && v.Serial != info.Serial:
		return exit.Errorf(exit.FatalLogin, "the LUN has the serial number %q, but %q was saved; %s", info.Serial, v.Serial, advice)
	case v.PIType != pi.None && info.FormattedPI == pi.None:
		return exit.Errorf(exit.FatalLogin, "the LUN has no PI, but had type %d when it was saved; %s", v.PIType, advice)
	}
	return nil
}
