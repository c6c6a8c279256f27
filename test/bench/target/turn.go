package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/test/internal/fio"
)

// turn starts a target and an attachment afresh, and returns the IOPS of a job of writes.
func (p plan) turn(ctx context.Context, dir, target string, job ...string) (iops float64, err error) {
	url, stopTarget, err := serve(dir, target, "target", "--listen", "127.0.0.1:0", "--lun", filepath.Join(dir, "disk.img"), "--size", p.size)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stopTarget()) }()
	socket, logout, err := serve(dir, p.iserctl, "login", url, "--pi", "require", "--nbd-socket", filepath.Join(dir, "nbd.sock"), "--foreground")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, logout()) }()

	report := filepath.Join(dir, "fio.json")
	cmd := exec.CommandContext(ctx, "fio", append([]string{"--name=turn", "--thread", "--ioengine=nbd",
		"--uri=nbd+unix:///?socket=" + socket, "--output-format=json", "--output=" + report}, job...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("fio: %w\n%s", err, out)
	}
	jobs, err := fio.ReadReport(report, 1)
	if err != nil {
		return 0, err
	}
	return jobs[0].Write.IOPS, nil
}

// serve runs iserctl until stop, and returns the line that it prints when it is ready.
func serve(dir, binary string, args ...string) (line string, stop func() error, err error) {
	var log bytes.Buffer
	cmd := exec.Command(binary, args...)
	cmd.Env = append(os.Environ(), "ISERCTL_RUNTIME_DIR="+filepath.Join(dir, "run"), "ISERCTL_CONFIG_DIR="+filepath.Join(dir, "config"))
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	stop = func() error {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("%s: %w\n%s", args[0], err, &log)
		}
		return nil
	}
	if line, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		return "", nil, errors.Join(fmt.Errorf("%s did not get ready", args[0]), stop())
	}
	return strings.TrimSpace(line), stop, nil
}
