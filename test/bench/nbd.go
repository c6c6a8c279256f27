package main

import (
	"context"
	"os/exec"
	"strconv"
	"time"
)

var overNBD = group{
	title:   "fio over NBD",
	method:  "CPU time and resident memory are those of the NBD server alone.",
	runtime: 3 * time.Second,
	contenders: []contender{
		{name: "pi-on", about: "iserctl over iSER to its own target, PI type 1 checked at both ends", ours: true, run: underFio(startOursWithPI)},
		{name: "pi-off", about: "the same with --pi off; the target still makes and checks tuples", ours: true, extra: true,
			run: underFio(func(ctx context.Context, s *site) (*exec.Cmd, error) {
				return startOurs(ctx, s, s.protected(), 1, "off")
			})},
		{name: "no-pi", about: "iserctl over iSER to its own target, on a LUN without PI", ours: true,
			run: underFio(func(ctx context.Context, s *site) (*exec.Cmd, error) {
				return startOurs(ctx, s, s.plain(), 0, "off")
			})},
		{name: "tcp-tgt", about: "iserctl over TCP to tgt, with no digests", ours: true, extra: true, run: underFio(startOursOnTGT)},
		{name: "qemu-nbd", about: "qemu-nbd over libiscsi and TCP to tgt, with no digests", run: underFio(startQEMU)},
		{name: "nbdkit", about: "nbdkit on the file itself, with no network and no checks",
			run: underFio(func(ctx context.Context, s *site) (*exec.Cmd, error) {
				return s.serve(ctx, "nbdkit", "--foreground", "--unix", s.socket(), "file", s.plain())
			})},
	},
	pairs: []pair{{"pi-on", "qemu-nbd"}, {"pi-on", "nbdkit"}, {"pi-on", "no-pi"}, {"pi-on", "pi-off"}, {"tcp-tgt", "qemu-nbd"}},
}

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
	return s.serve(ctx, s.iserctl, "login", url, "--pi", piMode, "--nbd-socket", s.socket(), "--foreground")
}
