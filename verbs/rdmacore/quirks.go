//go:build cgo

package rdmacore

import (
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// This file has what a trial cannot find out, or not without harm. All of it was read in
// the drivers of Linux 6.12 and in rdma-core 44 and 64.

const (
	vendorMellanox = 0x02c9 // mlx4 and mlx5
	vendorChelsio  = 0x1425 // cxgb4
	vendorIntel    = 0x8086 // irdma
	vendorAlibaba  = 0x1ded // erdma
	vendorBroadcom = 0x14e4 // bnxt_re
	vendorMarvell  = 0x1077 // qedr
	vendorHuawei   = 0x19e5 // hns
	vendorRXE      = 0xffffff
	vendorSIW      = 0x626d74
)

// mayMakeUpBases reports whether a trial can be believed that finds made-up bases to work.
//
// mlx4 picks the size of a region's pages by its real address, and so did mlx5 in
// kernels of the 5 series. Another base then reaches wrong bytes, but only where
// memory happens to be contiguous, which no trial can arrange. So only drivers that are
// known to go by the base qualify: an unknown vendor may even be mlx4, whose firmware
// names that. siw ignores the base.
func mayMakeUpBases(d *ibv.Device) bool {
	switch d.Vendor {
	case vendorChelsio, vendorIntel, vendorAlibaba, vendorBroadcom, vendorMarvell, vendorHuawei, vendorRXE:
		return true
	case vendorMellanox:
		const firstConnectIB, lastConnectX, firstBlueField = 0x1011, 0x10ff, 0xa2d0
		return (d.Part >= firstConnectIB && d.Part <= lastConnectX || d.Part >= firstBlueField) && kernelSeries() >= 6
	}
	return false
}

// registersAtOnce reports whether a registration costs less than handing it to another thread.
// It does on rxe too, but there auto picks windows, and per-io lets the threads run on a real driver.
func registersAtOnce(d *ibv.Device) bool { return d.Vendor == vendorSIW }

func kernelSeries() int {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad pointer
	major, _, _ := strings.Cut(unix.ByteSliceToString(name.Release[:]), ".")
	series, _ := strconv.Atoi(major) // 0 stands for an old one
	return series
}

// hiddenWindowBase returns the base to try for windows. Only mlx4 and mlx5 get zero-based
// ones: irdma's library drops such a window's place in its region, hns's ignores the
// flag, and rxe does not answer a Read of one that is sent again after a lost packet.
func hiddenWindowBase(d *ibv.Device) base {
	switch {
	case d.Vendor == vendorMellanox:
		return zeroBase
	case mayMakeUpBases(d):
		return madeUpBase
	}
	return realBase
}

// assumedReads is fewer than any iWARP adapter serves.
const assumedReads = 16

// requestParams returns what a connecting peer has asked for. On iWARP, irdma and erdma
// report their own limits in its place, and irdma an ORD of 0. Accepting with those loses
// a peer that serves fewer Reads, or whose ready message is a Read.
func requestParams(d *ibv.Device, reported verbs.Params) verbs.Params {
	if d.IWARP && (d.Vendor == vendorIntel || d.Vendor == vendorAlibaba) {
		reported.IRD, reported.ORD = assumedReads, assumedReads
	}
	return reported
}

// iwarpReplyParams returns what a peer has granted to ours. siw reports the two
// limits the other way round, and irdma and erdma report none.
func iwarpReplyParams(d *ibv.Device, reported, ours ibv.Params) verbs.Params {
	switch {
	case d.Vendor == vendorSIW:
		reported.ResponderResources, reported.InitiatorDepth = reported.InitiatorDepth, reported.ResponderResources
	case reported.ResponderResources == 0 && reported.InitiatorDepth == 0:
		reported.ResponderResources, reported.InitiatorDepth = ours.ResponderResources, ours.InitiatorDepth
	}
	return peerParams(reported)
}

// noListener returns the error with which d's driver reports that nothing listens at a port.
// cxgb4 and irdma pass on the TCP reset, and keep ECONNREFUSED for a peer that rejects.
func noListener(d *ibv.Device) syscall.Errno {
	if d.IWARP && (d.Vendor == vendorChelsio || d.Vendor == vendorIntel) {
		return syscall.ECONNRESET
	}
	return syscall.ECONNREFUSED
}
