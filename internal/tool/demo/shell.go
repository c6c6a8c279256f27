package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/internal/base/printable"
)

// stopTimeout is how long an interrupted command has to clean up.
const stopTimeout = 10 * time.Second

// shell runs commands, and prints them like a session at a terminal.
type shell struct {
	out  io.Writer
	self string // this program
	env  []string
}

func (s *shell) heading(format string, args ...any) {
	fmt.Fprintf(s.out, "\n"+format+"\n", args...)
}

func (s *shell) say(format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		fmt.Fprintln(s.out, "  ", printable.Line(strings.TrimSuffix(line, "\n")))
	}
}

func (s *shell) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = s.env
	// Ctrl-C must reach only the demo, which then ends the rest in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopTimeout
	return cmd
}

func (s *shell) iserctl(ctx context.Context, args ...string) *exec.Cmd {
	return s.command(ctx, s.self, args...)
}

func (s *shell) show(cmd *exec.Cmd) *exec.Cmd {
	s.say("$ %s %s", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "))
	return cmd
}

// run passes on what the command prints.
func (s *shell) run(cmd *exec.Cmd) error {
	output, err := cmd.CombinedOutput()
	s.say("%s", output)
	if err != nil {
		return fmt.Errorf("%s %s: %w", filepath.Base(cmd.Path), cmd.Args[1], err)
	}
	return nil
}
