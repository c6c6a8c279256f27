package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/repair"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// startRepair checks all that a repair of disk needs, so that nothing is found
// missing after hours of scrubbing. The caller calls end unless there is an error.
func (f *scrubFlags) startRepair(ctx context.Context, disk *lun.Disk, opts connect.Options) (_ *repair.Repair, end func(), err error) {
	runtime, err := rundir.Default()
	if err != nil {
		return nil, nil, err
	}
	from, closeCopy, err := openCopy(ctx, f.repairFrom, runtime, repair.VolumeOf(opts.URL, disk.Info()), opts.InitiatorName)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			closeCopy()
		}
	}()
	if warning, err := from.Check(ctx, f.repairFrom, disk); err != nil {
		return nil, nil, err
	} else if warning != "" {
		note("warning: %s", warning)
	}
	route, err := repair.NewRoute(ctx, runtime, opts, disk.Info())
	if err != nil {
		return nil, nil, err
	}
	dir := f.saveDir
	if dir == "" {
		if dir, err = rundir.StateDir(); err != nil {
			return nil, nil, err
		}
		dir = filepath.Join(dir, "repairs")
	}
	save, err := repair.NewSave(dir, opts.URL.String(), disk.Info())
	if err != nil {
		return nil, nil, err
	}
	return &repair.Repair{Disk: disk, Copy: from, Save: save, Writer: route}, func() {
		route.Close()
		save.Close()
		closeCopy()
	}, nil
}

// openCopy opens a file, a block device, or the LUN with any other name of a disk.
func openCopy(ctx context.Context, name string, runtime rundir.Dir, of repair.Volume, initiator string) (_ repair.Copy, closeNow func(), err error) {
	info, missing := os.Stat(name)
	if connect.IsURL(name) || os.IsNotExist(missing) || missing == nil && info.Mode().Type() == os.ModeSocket {
		return openCopyOnLUN(ctx, name, of, initiator)
	}
	if missing == nil && info.Mode().Type() == os.ModeDevice {
		if e, err := attach.Find(ctx, runtime, name); err == nil {
			if err := of.RefuseSelf(name, repair.VolumeIn(&e.Status)); err != nil {
				return repair.Copy{}, nil, err
			}
		}
	}
	c, file, err := repair.OpenFile(name)
	return c, func() { _ = file.Close() }, err
}

// openCopyOnLUN takes none of the command's flags, and so keeps the secrets of --chap-file from another target.
func openCopyOnLUN(ctx context.Context, name string, of repair.Volume, initiator string) (_ repair.Copy, closeNow func(), err error) {
	bare, opts := new(cobra.Command), connect.Options{PI: connect.PIAuto, ReadOnly: true}
	bare.SetContext(ctx)
	conn := connectFlags(bare, &opts)
	if opts.InitiatorName = initiator; !connect.IsURL(name) {
		if _, err := findDisk(ctx, name); exit.CodeOf(err) == exit.NoSession {
			return repair.Copy{}, nil, usagef("--repair-from: %s is no file, device or URL, and no attached or saved disk", name)
		}
	}
	disk, closeNow, err := conn.openToRead(ctx, name)
	if err != nil {
		return repair.Copy{}, nil, exit.Errorf(exit.CodeOf(err), "--repair-from: %w", err)
	}
	if err := of.RefuseSelf(name, repair.VolumeOf(opts.URL, disk.Info())); err != nil {
		closeNow()
		return repair.Copy{}, nil, err
	}
	return repair.CopyOn(disk), closeNow, nil
}
