// Package demo shows a protected disk at work, using the real commands in a
// temporary folder. It checks every claim that it prints.
package demo

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/pi"
)

// The demo's files, in its working directory.
const (
	imageFile  = "disk.img"
	tupleFile  = imageFile + ".protection"
	socketFile = "disk.sock"
	vhostFile  = "vm.sock"
	targetLog  = "target.log"
)

type demo struct {
	shell
	undo []func() error // in the order of doing

	url    string
	status record.Status
	disk   disk   // nil once it is closed
	data   []byte // what the disk holds from offset 0
}

// Run tells the story on out. It changes the working directory. Whatever happens,
// the end of ctx included, it leaves no process and no file behind.
func Run(ctx context.Context, out io.Writer) error {
	d := &demo{shell: shell{out: out}}
	err := d.play(ctx)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	d.heading("Clean up")
	for _, undo := range slices.Backward(d.undo) {
		err = errors.Join(err, undo())
	}
	if err != nil {
		return exit.Errorf(exit.Failure, "the demo failed: %w", err)
	}
	d.say("The target has stopped, and the temporary folder is gone.")
	d.heading("The demo passed: one flipped bit was caught before it reached the reader, and one before it reached the medium.")
	return nil
}

func (d *demo) play(ctx context.Context) error {
	if err := d.enterFolder(); err != nil {
		return err
	}
	for i, step := range []struct {
		title string
		do    func(context.Context) error
	}{
		{"Start a target whose LUN has T10 protection information (PI)", d.startTarget},
		{"Log in over iSER", d.login},
		{"Write data and read it back", d.writeAndVerify},
		{"Flip one bit in the target's file, behind its back", d.flipBit},
		{"Read that block", d.readDamaged},
		{"Heal the block by writing it again", d.heal},
		{"Carry an application's own tuple to the medium", d.carryTuple},
	} {
		d.heading("%d. %s", i+1, step.title)
		if err := errors.Join(step.do(ctx), ctx.Err()); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

// enterFolder makes every later path short, as a socket's has to be.
func (d *demo) enterFolder() (err error) {
	if d.self, err = os.Executable(); err != nil {
		return err
	}
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(parent, "iserctl-demo-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder that you can write to", err)
	}
	d.undo = append(d.undo, func() error { return os.RemoveAll(dir) })
	// "logout --all" must reach neither the user's attachments nor the saved ones.
	d.env = append(rundir.Dir(filepath.Join(dir, "run")).Environ(),
		rundir.StateDirEnv+"="+filepath.Join(dir, "state"), saved.DirEnv+"="+filepath.Join(dir, "config"))
	return os.Chdir(dir)
}

func (d *demo) startTarget(ctx context.Context) error {
	log, err := os.Create(targetLog)
	if err != nil {
		return err
	}
	defer log.Close()
	// The target has to outlast the logout, so only its undo ends it.
	cmd := d.show(d.iserctl(context.WithoutCancel(ctx), "target", "--lun", imageFile, "--size", "64MiB", "--listen", "127.0.0.1:0"))
	cmd.Stderr = log
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	d.undo = append(d.undo, func() error { return stopTarget(cmd) })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return errors.New("the target printed no URL")
	}
	d.url = strings.TrimSpace(line)
	d.say("%s", d.url)
	return nil
}

func stopTarget(cmd *exec.Cmd) error {
	_ = cmd.Process.Signal(syscall.SIGTERM) // Wait tells if it had died already
	if err := cmd.Wait(); err != nil {
		log, _ := os.ReadFile(targetLog)
		return fmt.Errorf("the target ended with %w: %s", err, strings.TrimSpace(string(log)))
	}
	return nil
}

func (d *demo) login(ctx context.Context) error {
	d.undo = append(d.undo, d.logout, d.closeDisk) // an interrupted login may have got through
	if err := d.attach(ctx, d.chooseFrontend(ctx)...); err != nil {
		return err
	}
	disk, err := d.openDisk()
	if err == nil {
		d.disk = disk
	}
	return err
}

// chooseFrontend returns the flags for the disk whose protection starts nearest to the application.
func (d *demo) chooseFrontend(ctx context.Context) []string {
	if support, err := ublk.Load(ctx); err == nil && support.Tuples {
		return []string{"--ublk"}
	}
	d.say("With root and the ublk driver of Linux 7, protection would start in the kernel.")
	if err := nbd.CheckKernel(); err != nil {
		d.say("The disk will be a socket instead of /dev/nbdX, because %v.", err)
		return []string{"--nbd-socket", socketFile}
	}
	return nil
}

func (d *demo) attach(ctx context.Context, flags ...string) error {
	if err := d.run(d.show(d.iserctl(ctx, append([]string{"login", d.url, "--pi", "require"}, flags...)...))); err != nil {
		return err
	}
	var list []record.Status
	if err := d.query(ctx, &list, "list"); err != nil {
		return err
	}
	if len(list) != 1 || list[0].State != record.Running || list[0].PIType != pi.Type1 {
		return fmt.Errorf("want one running attachment with PI type 1, but the list is %+v", list)
	}
	d.status = list[0]
	return nil
}

func (d *demo) logout() error {
	ctx := context.Background()
	var list []record.Status
	if err := d.query(ctx, &list, "list"); err == nil && len(list) == 0 {
		return nil
	}
	err := d.run(d.show(d.iserctl(ctx, "logout", "--all")))
	if err != nil {
		_ = d.run(d.show(d.iserctl(ctx, "logout", "--all", "--force"))) // err is the news
	}
	return err
}

// query decodes what a command prints with --json.
func (d *demo) query(ctx context.Context, v any, args ...string) error {
	text, err := d.iserctl(ctx, append(args, "--json")...).Output()
	if err != nil {
		return fmt.Errorf("iserctl %s: %w", args[0], err)
	}
	return json.Unmarshal(text, v)
}
