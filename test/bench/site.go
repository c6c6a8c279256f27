package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// programs are the binaries that have no fixed name.
type programs struct{ iserctl, loadgen, bdevperf string }

// A site is the folder in which the contenders take turns, and the processes of the current turn.
type site struct {
	programs
	dir     string
	running []*exec.Cmd
	relays  []net.Listener
}

func (s *site) socket() string { return filepath.Join(s.dir, "disk.sock") }
func (s *site) log() string    { return filepath.Join(s.dir, "log") }

// printed returns what the servers of this turn have printed.
func (s *site) printed() string {
	text, _ := os.ReadFile(s.log())
	return string(text)
}

// protected is the disk with tuples. The other contenders' writes would spoil those, so they get a copy, plain.
func (s *site) protected() string { return filepath.Join(s.dir, "protected.img") }
func (s *site) plain() string     { return filepath.Join(s.dir, "plain.img") }

// makeDisks writes every block with PI, because a block never written escapes the checks and is a hole in tmpfs.
func (s *site) makeDisks(ctx context.Context) (err error) {
	defer s.stopAll(&err)
	if _, err := startOursWithPI(ctx, s); err != nil {
		return err
	}
	if _, err := s.fio(ctx, load{"fill", "write", 1 << 20, 8}, "--refill_buffers", "--end_fsync=1"); err != nil {
		return err
	}
	data, err := os.ReadFile(s.protected())
	if err != nil {
		return err
	}
	return os.WriteFile(s.plain(), data, 0o600)
}

// command keeps a program's sockets inside the site, apart from any that serve real disks.
func (s *site) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(os.Environ(), "ISERCTL_RUNTIME_DIR="+filepath.Join(s.dir, "run"), "ISERCTL_STATE_DIR="+filepath.Join(s.dir, "state"),
		"ISERCTL_CONFIG_DIR="+filepath.Join(s.dir, "config"), "TGT_IPC_SOCKET="+filepath.Join(s.dir, "tgtd"))
	return cmd
}

// start runs a server until stopAll, and waits until it is ready.
func (s *site) start(ctx context.Context, ready func() bool, name string, args ...string) (*exec.Cmd, error) {
	log, err := os.OpenFile(s.log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := s.command(name, args...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.running = append(s.running, cmd)
	for tries := 0; !ready(); tries++ {
		if tries == 1000 || ctx.Err() != nil {
			return nil, fmt.Errorf("%s did not get ready", name)
		}
		time.Sleep(20 * time.Millisecond)
	}
	return cmd, nil
}

// serve is start for the process that serves the disk on the site's socket.
func (s *site) serve(ctx context.Context, name string, args ...string) (*exec.Cmd, error) {
	return s.start(ctx, func() bool {
		_, err := os.Stat(s.socket())
		return err == nil
	}, name, args...)
}

// startTarget returns the iSER URL of the first LUN.
func startTarget(ctx context.Context, s *site, args ...string) (string, error) {
	_, url, err := s.listen(ctx, "iser", s.iserctl, append([]string{"target", "--listen", "127.0.0.1:0"}, args...)...)
	return url, err
}

// listen is start for a server that prints where it listens, as a URL with that scheme.
func (s *site) listen(ctx context.Context, scheme, name string, args ...string) (server *exec.Cmd, url string, err error) {
	line := regexp.MustCompile(`(?m)^(` + scheme + `://\S+)\n`)
	server, err = s.start(ctx, func() bool {
		if match := line.FindStringSubmatch(s.printed()); match != nil {
			url = match[1]
		}
		return url != ""
	}, name, args...)
	return server, url, err
}

// stopAll ends the turn. If it failed, what its processes printed is added to the error.
func (s *site) stopAll(err *error) {
	for _, cmd := range slices.Backward(s.running) {
		stop := syscall.SIGKILL // tgtd ignores SIGTERM, and no other contender has anything to save
		if cmd.Args[1] == "target" || cmd.Args[1] == "login" {
			stop = syscall.SIGTERM
		}
		_ = cmd.Process.Signal(stop)
		late := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		late.Stop()
	}
	for _, relay := range s.relays {
		relay.Close()
	}
	s.running, s.relays = nil, nil
	if *err != nil {
		*err = fmt.Errorf("%w\n%s", *err, s.printed())
	}
	os.Remove(s.log())
	os.Remove(s.socket())
}
