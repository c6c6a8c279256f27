package frontend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// FlushCommand is the argument with which an attachment's process runs this program
// again, followed by its device. The program must answer it by calling Flush.
const FlushCommand = "flush-device"

// UnmountFlag follows FlushCommand to ask for a call of Unmount first.
const UnmountFlag = "unmount"

// OpenCommand is like FlushCommand. The program must only open the device for reading.
const OpenCommand = "open-device"

// TimerCommand is like FlushCommand. The program must answer it by calling ublk.ShortenTimer.
const TimerCommand = "shorten-timer"

func flushInChild(device string, unmount bool) error {
	return inChild(FlushCommand, device, fmt.Sprintf("--%s=%t", UnmountFlag, unmount))
}

// openInChild returns when no partition scan and no last close of the device is under way.
func openInChild(device string) error { return inChild(OpenCommand, device) }

// inChild keeps the wait for a device out of the process that serves it. A
// thread in that wait would outlive a kill and keep the device's socket and the
// attachment's lock, so that nobody could take over and answer it.
func inChild(command, device string, flags ...string) error {
	// An upgrade may have removed the file.
	cmd := exec.Command("/proc/self/exe", append([]string{command, device}, flags...)...)
	cmd.Args[0] = os.Args[0]
	cmd.SysProcAttr = &unix.SysProcAttr{Setsid: true} // out of reach of a second Ctrl-C
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", command, device, err, bytes.TrimSpace(out))
	}
	return nil
}

// Flush writes out what the kernel caches for a block device.
func Flush(device string) error {
	claim, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		unix.Sync() // reaches whatever is stacked on the device
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(WriteBack(claim), claim.Close())
}

// WriteBack waits for a device only if it has dirty pages, so a clean one does not
// depend on its target. The attachment's process flushes the target's cache as it ends.
func WriteBack(device *os.File) error {
	return os.NewSyscallError("sync_file_range", unix.SyncFileRange(int(device.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
}

// Sync makes a block device durable, in use or not. It gives up when ctx ends.
func Sync(ctx context.Context, device string) error {
	return within(ctx, func() error {
		f, err := os.Open(device)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

// within stops waiting for f when ctx ends. It is for I/O on a device, which
// nothing can interrupt, but which fails once the device is disconnected.
func within(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
