package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/daemon"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/pressure"
	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/pi"
)

func newLoginCommand() *cobra.Command {
	var opts option.Login
	cmd := &cobra.Command{
		Use:   "login URL|DISK",
		Short: "Attach a LUN as a block device, or on a socket",
		Long: `Login attaches a LUN, waits until the disk works, and prints its path. A process
of its own serves the disk until logout. The URL is

  ` + connect.URLForm + `

The disk is /dev/nbdX, unless --ublk, --vhost-scsi, --vhost-blk or --nbd-socket
says otherwise. The first two carry the PI of the kernel, the application or the
virtual machine. With the others, PI starts in iserctl.

Each --portal adds a path to the same volume. End the URL or a portal with
?bind=INTERFACE or ?bind=ADDRESS to choose the local port of that path.

Repeating a login prints the same path. With other options it exits 15. If the
process has died, it takes the same device over, and pending I/O goes on. A disk
that is attached or saved brings its options, unless flags give others.`,
		Example: `  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --pi require
  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks --all-luns --persist
  iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --nbd-socket disk.sock
  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --portal 192.0.2.8 --path-policy spread
  sudo iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --ublk
  iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --vhost-scsi vm.sock
  iserctl login iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --vhost-blk vm.sock --queues 4`,
		Args: operands("URL"),
	}
	conn := loginFlags(cmd, &opts)
	flags := cmd.Flags()
	persist := flags.Bool("persist", false, "save the attachment, so that it comes back at boot")
	allLUNs := flags.Bool("all-luns", false, "attach every disk of the target that is not attached; the URL needs no LUN, and a socket's PATH is a folder")
	foreground := flags.Bool("foreground", false, "serve the disk in this process, until a logout or a signal")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := conn.checkGiven(); err != nil {
			return err
		}
		switch {
		case *allLUNs && (*foreground || opts.Device != "" || opts.ISID != ""):
			return usagef("--foreground, --device and --isid are for one LUN, so they cannot go with --all-luns")
		case *allLUNs:
			conn.parseURL = option.ParseTargetURL
		case *foreground && frontend.KindOf(&opts).IsDevice():
			if err := pressure.Become(); err != nil {
				return err
			}
		}
		asked, err := resolveLogin(conn, &opts, args[0], *allLUNs)
		if err != nil {
			return err
		}
		site, err := defaultSite()
		if err != nil && (*persist || site.Runtime == "") {
			return err
		}
		if *foreground {
			return daemon.Serve(untilSignal(), site.Runtime, opts, os.Stderr, func(s record.Status) error {
				warnOfStockPaths(opts, s)
				if *persist {
					if _, err := site.Save(asked, opts, s); err != nil {
						return err
					}
				}
				return printLogin(s, *asJSON)
			})
		}
		login := func(ctx context.Context, opts option.Login) (record.Status, error) {
			if *persist {
				return site.Persist(ctx, asked, opts)
			}
			s, err := attach.Login(ctx, site.Runtime, opts)
			if lowered := opts.MemlockNote(s.Depth, s.MaxTransfer); err == nil && lowered != "" {
				note("%s", lowered)
			}
			return s, err
		}
		if *allLUNs {
			return loginAll(untilSignal(), opts, *persist, *asJSON, login)
		}
		ctx := untilSignal()
		result, err := login(ctx, opts)
		if err != nil {
			return err
		}
		if len(opts.Portals) > 0 {
			warnOfPaths(ctx, result)
		}
		warnOfStockPaths(opts, result)
		warnOfPinGuest(opts, result)
		return printLogin(result, *asJSON)
	}
	return cmd
}

// resolveLogin resolves opts, and returns them as they were asked for.
func resolveLogin(conn *connection, opts *option.Login, name string, allLUNs bool) (asked option.Login, err error) {
	rows := option.Where(func(o *option.Option) bool { return o.TOML != "" })
	if allLUNs { // a disk's options are not its target's
		rows = nil
	}
	err = conn.resolve(name, rows, func() ([]string, error) {
		if conn.named != nil {
			opts.Volume = conn.named.volume
		}
		asked = *opts
		return opts.Resolve()
	})
	if advice := conn.lacksSecrets(); err == nil && advice != "" {
		note("warning: %s", advice)
	}
	return asked, err
}

func printLogin(s record.Status, asJSON bool) error {
	notePI("", s)
	noteUnchecked(s)
	warnOfNoTakeover(s)
	warnOfTwins(s)
	warnOfKeys(s)
	if asJSON {
		return printJSON(describe(s))
	}
	_, err := fmt.Println(s.Device)
	return err
}

func notePI(prefix string, s record.Status) {
	client := "the application"
	if s.Frontend == option.VhostSCSI {
		client = "a guest with t10_pi=on"
	}
	switch {
	case s.PIFrom == record.FromApplication:
		note("%sPI type %d is on: blocks written with PI are checked, from %s to the medium", prefix, s.PIType, client)
	case s.PIType != pi.None:
		note("%sPI type %d is on: blocks written with PI are checked, from iserctl to the medium", prefix, s.PIType)
		if s.PIFromReason != "" {
			note("%sPI starts no earlier because %s", prefix, s.PIFromReason)
		}
	case s.PIFormat != pi.None:
		note("%sPI is off (--pi %s), although the LUN has type %d", prefix, s.PIMode, s.PIFormat)
	default:
		note("%sPI is off: the LUN has no protection information", prefix)
	}
}

// noteUnchecked says once what PI leaves out. Only a scrub could tell whether a LUN has such blocks.
func noteUnchecked(attached ...record.Status) {
	if slices.ContainsFunc(attached, func(s record.Status) bool { return s.PIType != pi.None }) {
		note(`blocks never written with PI, as in an adopted image, are not checked; "iserctl scrub --strict" finds them`)
	}
}

func warnOfNoTakeover(s record.Status) {
	if err := s.CheckTakeover(); err != nil {
		note("warning: %v", err)
	}
}

// warnOfKeys says each warning once, since the LUNs of a target share their device.
func warnOfKeys(attached ...record.Status) {
	said := map[string]bool{"": true}
	for _, s := range attached {
		if !said[s.KeyWarning] {
			said[s.KeyWarning] = true
			note("warning: %s", s.KeyWarning)
		}
	}
}

// warnOfPinGuest gives each reason once.
func warnOfPinGuest(opts option.Login, attached ...record.Status) {
	said := map[string]bool{"": true}
	for _, s := range attached {
		if warning := s.PinGuestWarning(&opts); !said[warning] {
			said[warning] = true
			note("warning: %s", warning)
		}
	}
}

// warnOfStockPaths remarks on paths that only their user can know to be one volume.
func warnOfStockPaths(opts option.Login, s record.Status) {
	if scheme := stockid.Of("", s.Identity, s.Serial); scheme != nil && len(opts.Portals) > 0 {
		note("warning: %s gives this LUN's identity to other installations too, so a --portal of another server may go unnoticed; "+
			"give the LUN its own %s", scheme.Target, scheme.Setting)
	}
}

// warnOfTwins remarks on a volume that is attached through another URL as well.
// It refuses nothing, because some targets give all their first LUNs one identity.
func warnOfTwins(attached ...record.Status) {
	dir, err := rundir.Default()
	if err != nil {
		return
	}
	byVolume := map[string][]record.Status{}
	for _, s := range attached {
		byVolume[s.Identity] = append(byVolume[s.Identity], s)
	}
	others, _ := dir.Records()
	for _, other := range others {
		for _, s := range byVolume[other.Identity] {
			if s.Identity == "" || other.Device == s.Device || !stockid.OneVolume(s.Vendor, s.Identity, s.Serial, other.Identity, other.Serial) ||
				stockid.Of("", s.Identity, s.Serial) != nil && other.Size != s.Size {
				continue
			}
			note("warning: %s has the same identity as %s, and writing to one volume through both can destroy data; "+
				"if they are one, a second portal or URL belongs in --portal", s.Device, other.Name())
		}
	}
}
