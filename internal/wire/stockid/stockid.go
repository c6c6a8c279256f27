// Package stockid knows the identities that targets make up when they are given none.
// Each comes from a number or a name in the target's settings, so two installations that
// were set up alike share it, and it does not show that two LUNs are one volume.
package stockid

import (
	"regexp"
	"slices"
	"strings"
)

// Scheme is one target's way to make up identities.
type Scheme struct {
	// Target is the software, and Setting what gives a LUN an identity of its own there.
	Target, Setting string
	// PerTarget says that the identity depends on the iSCSI target, so that one volume cannot have it under two names.
	PerTarget bool

	// An empty pattern matches anything.
	vendor, designator, serial string
}

var schemes = []Scheme{
	// The target's number and the LUN. Newer versions spell "IET     " in an NAA as its hex digits.
	{Target: "tgt", Setting: "scsi_id", PerTarget: true,
		designator: `^(naa\.60{15}0e0{6}.{8}|naa\.3.{15}|t10\.IET +.{8})$`, serial: `^beaf\d+$`},
	// A hash of the target's name and the LUN, as raw bytes.
	{Target: "IET", Setting: "ScsiId", PerTarget: true, designator: `^t10\.IET.*\\x`},
	// The device's number in the configuration.
	{Target: "gotgt", Setting: "deviceID", designator: `^naa\.3`, serial: `^gotgt-\d+$`},
	// A CRC of the target's name and the LUN.
	{Target: "istgt", Setting: "TargetName", designator: `^naa\.30{7}.{8}$`},
	// A CRC of the device's name. A setup_id makes the serial number longer.
	{Target: "SCST", Setting: "usn", vendor: `^SCST_[FB]IO$`, serial: `^[0-9a-f]{1,8}$`},
	// The number of LUNs that were made before.
	{Target: "FreeBSD's ctld", Setting: "device-id", designator: `^t10\..*MYDEVID`, serial: `^MYSERIAL`},
	// The name of the block device, such as Malloc0 or Nvme0n1. That of a logical volume is a UUID, which is left out here.
	{Target: "SPDK", Setting: "block device's name", designator: `^naa\.2.{3}000347.{6}$`, serial: `^(.{0,8}|.{8}[^-].*)$`},
	// The vendor alone.
	{Target: "LIO", Setting: "vpd_unit_serial", designator: `^t10\.LIO-ORG$`},
}

// Of returns the scheme that made up the LUN's identity, or nil if that is the volume's own as far as is known.
func Of(vendor, designator, serial string) *Scheme {
	for _, s := range schemes {
		if matches(s.vendor, vendor) && matches(s.designator, designator) && matches(s.serial, serial) {
			return &s
		}
	}
	return nil
}

// SerialMayDiffer reports whether the designator is an NAA, EUI or UUID that is the volume's own.
// Beside such a one, some arrays give a volume a serial number for each controller. Beside one that a
// scheme may have made up, the serial number is all that tells volumes apart.
func SerialMayDiffer(vendor, designator string) bool {
	kind, _, _ := strings.Cut(designator, ".")
	mayBeStock := func(s Scheme) bool { return matches(s.vendor, vendor) && matches(s.designator, designator) }
	return (kind == "naa" || kind == "eui" || kind == "uuid") && !slices.ContainsFunc(schemes, mayBeStock)
}

// OneVolume reports whether two LUNs have the identity of one volume.
func OneVolume(vendor, designator, serial, otherDesignator, otherSerial string) bool {
	return designator == otherDesignator && (serial == otherSerial || SerialMayDiffer(vendor, designator))
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }
