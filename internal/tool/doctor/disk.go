package doctor

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/kerneldisk"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const (
	// commandTimeout ends before a session's pings would, so that a silent target has one verdict.
	commandTimeout = 8 * time.Second
	logoutTimeout  = 2 * time.Second
)

// open leaves the demands of --pi to the check for PI.
func (e *exam) open(ctx context.Context) (err error) {
	o := e.Options
	if o.PI == connect.PIRequire {
		o.PI = connect.PIAuto
	}
	e.disk, err = option.Open(ctx, o, connect.Hooks{NoPITrial: true})
	if o.PI == connect.PIAuto && exit.CodeOf(err) == exit.Login { // perhaps its kind of PI is what we cannot use
		o.PI = connect.PIOff
		var again error
		if e.disk, again = option.Open(ctx, o, connect.Hooks{}); again == nil {
			if e.disk.Info().FormattedPI != pi.None {
				e.piErr = err
			}
			return nil
		}
	}
	return err
}

// closeDisk also ends a command that the target does not answer.
func (e *exam) closeDisk() {
	if e.disk != nil {
		ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
		defer cancel()
		_ = e.disk.Close(ctx) // nothing was written
	}
}

// boundDisk closes the disk if ctx ends, or commandTimeout passes, before the result is called.
func (e *exam) boundDisk(ctx context.Context) (bounded context.Context, done func()) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	stop := context.AfterFunc(ctx, e.closeDisk)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (e *exam) lun(ctx context.Context) []Finding {
	if err := e.open(ctx); err != nil {
		if exit.CodeOf(err) == exit.FatalLogin {
			return failure(err).fix(e.listDisks()).only()
		}
		if sense, _ := errors.AsType[scsi.Sense](err); sense.Code == scsi.CodeALUAStandby {
			_, cmd := e.listDisks()
			return failure(err).fix("Another controller serves the LUN now. Look for its portal, and give a login both with --portal", cmd).only()
		}
		return failure(err).fix(e.targetLog()).only()
	}
	info := e.disk.Info()
	if err := e.Volume.CheckSame(e.Name, &e.Options, info); err != nil {
		return failure(err).fix(e.listDisks()).only()
	}
	findings := ok("%s %s, %v in blocks of %d bytes", info.Vendor, info.Product, size.Bytes(info.Size), info.BlockSize).only()
	if info.Identity == "" {
		findings = append(findings, warning("the LUN has no designator, so it gets no link in /dev/disk/by-id and can have only one path"))
	}
	if note := e.MemlockNote(info.Depth, info.MaxTransfer); note != "" {
		findings = append(findings, warning("%s", note).fix(e.raiseMemlock()))
	}
	if held := kerneldisk.Find(os.DirFS(e.path("/sys")), e.URL.Target, info); held != nil {
		findings = append(findings, warning("the kernel's initiator has this LUN as %s, so login refuses it a second device", strings.Join(held, ", ")).
			fix("See what uses it, before you log it out with iscsiadm", shell.Command(append([]string{"lsblk"}, held...)...)))
	}
	return findings
}

// read takes the way of an attachment's reads.
func (e *exam) read(ctx context.Context) []Finding {
	ctx, done := e.boundDisk(ctx)
	defer done()
	disk := client.New(e.disk)
	_, err := disk.ReadAt(make([]byte, disk.BlockSize()), 0)
	stats := e.disk.Stats()
	switch {
	case err != nil && ctx.Err() != nil:
		return failed(exit.Timeout, "the target did not answer a read in %v", commandTimeout).fix(e.targetLog()).only()
	case reservation.IsConflict(err):
		return warning("a reservation keeps this session from reading; an attachment that holds it is not affected").
			fix("See who holds it, through an attachment of the LUN", e.iserctl("reservation", "show", e.URL.String())).only()
	case errors.As(err, new(*lun.PIError)):
		return failure(err).fix("List all damaged blocks, to restore them from a backup", e.again("scrub", e.URL, "--pi=")).only()
	case err != nil:
		if refusal := e.piRefusal(ctx); refusal != nil {
			return failure(refusal).fix("Use the LUN unprotected", e.again("doctor", e.URL, "--pi=off")).only()
		}
		return failure(err).fix(e.targetLog()).only()
	case stats.PIBlocksVerified > 0:
		return ok("block 0 arrived, and its tuple is right").only()
	case stats.PIBlocksUnchecked > 0:
		return ok("block 0 arrived; it has no tuple to check until it is written").only()
	}
	return ok("block 0 arrived").only()
}

// piRefusal returns the error of a plain login, if that blames the LUN's PI for a read that fails.
func (e *exam) piRefusal(ctx context.Context) error {
	if e.disk.Info().PIType == pi.None {
		return nil
	}
	disk, err := option.Open(ctx, e.Options, connect.Hooks{})
	if err == nil {
		_ = disk.Close(ctx) // nothing was written
	}
	if !errors.Is(err, lun.ErrPIRefused) {
		return nil
	}
	return err
}
