package main

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"runtime"
	"strconv"
)

const tgtName = "iqn.2026-12.test:bench"

func startOursOnTGT(ctx context.Context, s *site) (*exec.Cmd, error) {
	portal, err := startTGT(ctx, s, s.plain())
	if err != nil {
		return nil, err
	}
	return s.serve(ctx, s.iserctl, "login", "iscsi://"+portal+"/"+tgtName+"/1", "--nbd-socket", s.socket(), "--foreground")
}

func startQEMU(ctx context.Context, s *site) (*exec.Cmd, error) {
	portal, err := startTGT(ctx, s, s.plain())
	if err != nil {
		return nil, err
	}
	// Write-back, as for all contenders: with write-through each write would be followed by a flush.
	return s.serve(ctx, "qemu-nbd", "--persistent", "--shared=4", "--cache=writeback", "--socket", s.socket(),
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
