package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
)

// A contender serves a disk on the site's socket. Its start returns the process that serves NBD.
type contender struct {
	name, about string
	start       func(context.Context, *site) (*exec.Cmd, error)
}

func (c contender) String() string { return c.name }

var contenders = []contender{
	{"pi-on", "iserctl over iSER to its own target, PI type 1 checked at both ends", startOursWithPI},
	{"other", "pi-on with the binary of -other at both ends",
		func(ctx context.Context, s *site) (*exec.Cmd, error) {
			if s.other == "" {
				return nil, errors.New("name its binary with -other")
			}
			defer func(ours string) { s.iserctl = ours }(s.iserctl)
			s.iserctl = s.other
			return startOursWithPI(ctx, s)
		}},
	{"pi-off", "the same with --pi off; the target still makes and checks tuples",
		func(ctx context.Context, s *site) (*exec.Cmd, error) {
			return startOurs(ctx, s, s.protected(), 1, "off")
		}},
	{"no-pi", "iserctl over iSER to its own target, on a LUN without PI",
		func(ctx context.Context, s *site) (*exec.Cmd, error) {
			return startOurs(ctx, s, s.plain(), 0, "off")
		}},
	{"tcp-tgt", "iserctl over TCP to tgt, with no digests", startOursOnTGT},
	{"qemu-nbd", "qemu-nbd over libiscsi and TCP to tgt, with no digests", startQEMU},
	{"nbdkit", "nbdkit on the file itself, with no network and no checks",
		func(ctx context.Context, s *site) (*exec.Cmd, error) {
			return s.serveNBD(ctx, "nbdkit", "--foreground", "--unix", s.socket(), "file", s.plain())
		}},
}

var urlLine = regexp.MustCompile(`(?m)^(iser://\S+)\n`)

func startOursWithPI(ctx context.Context, s *site) (*exec.Cmd, error) {
	return startOurs(ctx, s, s.protected(), 1, "require")
}

func startOurs(ctx context.Context, s *site, file string, piType int, piMode string) (*exec.Cmd, error) {
	return startOursAt(ctx, s, file, diskSize, piType, piMode)
}

func startOursAt(ctx context.Context, s *site, file string, size int64, piType int, piMode string) (*exec.Cmd, error) {
	url, err := startTarget(ctx, s, "--lun", file, "--size", strconv.FormatInt(size, 10), "--pi-type", strconv.Itoa(piType))
	if err != nil {
		return nil, err
	}
	return s.serveNBD(ctx, s.iserctl, "login", url, "--pi", piMode, "--nbd-socket", s.socket(), "--foreground")
}

// startTarget returns the URL of the first LUN.
func startTarget(ctx context.Context, s *site, args ...string) (string, error) {
	var url []string
	ready := func() bool {
		printed, _ := os.ReadFile(s.log())
		url = urlLine.FindStringSubmatch(string(printed))
		return url != nil
	}
	if _, err := s.start(ctx, ready, s.iserctl, append([]string{"target", "--listen", "127.0.0.1:0"}, args...)...); err != nil {
		return "", err
	}
	return url[1], nil
}

const tgtName = "iqn.2026-12.test:bench"

func startOursOnTGT(ctx context.Context, s *site) (*exec.Cmd, error) {
	portal, err := startTGT(ctx, s, s.plain())
	if err != nil {
		return nil, err
	}
	return s.serveNBD(ctx, s.iserctl, "login", "iscsi://"+portal+"/"+tgtName+"/1", "--nbd-socket", s.socket(), "--foreground")
}

func startQEMU(ctx context.Context, s *site) (*exec.Cmd, error) {
	portal, err := startTGT(ctx, s, s.plain())
	if err != nil {
		return nil, err
	}
	// Write-back, as for all contenders: with write-through each write would be followed by a flush.
	return s.serveNBD(ctx, "qemu-nbd", "--persistent", "--shared=4", "--cache=writeback", "--socket", s.socket(),
		"--image-opts", "driver=iscsi,transport=tcp,header-digest=none,lun=1,portal="+portal+",target="+tgtName)
}

// startTGT serves a file as LUN 1 over TCP, and returns the portal. more is further calls of tgtadm.
func startTGT(ctx context.Context, s *site, file string, more ...[]string) (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	portal := free.Addr().String()
	free.Close()
	ready := func() bool { return s.command(sbin("tgtadm"), "--op", "show", "--mode", "system").Run() == nil }
	if _, err := s.start(ctx, ready, sbin("tgtd"), "--foreground", "--nr_iothreads", strconv.Itoa(runtime.NumCPU()), "--iscsi", "portal="+portal); err != nil {
		return "", err
	}

	steps := [][]string{
		{"--op", "new", "--mode", "target", "--targetname", tgtName},
		{"--op", "new", "--mode", "logicalunit", "--lun", "1", "--backing-store", file},
		{"--op", "bind", "--mode", "target", "--initiator-address", "127.0.0.1"},
	}
	// By default tgt takes 8 KiB in a PDU, and asks for the data of every large write in further round trips.
	for key, value := range map[string]string{
		"MaxRecvDataSegmentLength": "1048576", "MaxXmitDataSegmentLength": "1048576",
		"FirstBurstLength": "1048576", "MaxBurstLength": "1048576", "InitialR2T": "No", "ImmediateData": "Yes",
	} {
		steps = append(steps, []string{"--op", "update", "--mode", "target", "--name", key, "--value", value})
	}
	for _, step := range append(steps, more...) {
		if out, err := s.command(sbin("tgtadm"), append(step, "--lld", "iscsi", "--tid", "1")...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("tgtadm %v: %w: %s", step, err, out)
		}
	}
	return portal, nil
}

// sbin finds a program that Debian keeps off the path of users other than root.
func sbin(name string) string {
	if path, err := exec.LookPath("/usr/sbin/" + name); err == nil {
		return path
	}
	return name
}
