package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/tool/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [URL|DISK]",
		Short: "Check this machine and each step of a login, and say what mends a failure",
		Long: `Doctor checks the drivers, permissions, RDMA, and live and saved attachments.
With a disk it goes on through a login: the address, the route, the connection,
CHAP, the LUN, its PI, and a read of one block. With a portal alone, it looks for
disks instead. Give it the flags that the login would get, and one path at a time.

Each failure comes with a command. Doctor changes nothing, writes to no LUN and
disturbs no attachment. It exits 0 unless a check failed; a warning is no failure.

With --selftest, doctor instead connects a local RDMA device to itself, and checks
it in each registration mode. The report names no host, so you can pass it on.`,
		Example: `  sudo iserctl doctor
  iserctl doctor iser://192.0.2.7
  iserctl doctor iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --chap-file array.chap --json
  iserctl doctor --selftest --device mlx5_0`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return operands("URL")(cmd, args)
		},
	}
	var request doctor.Request
	conn := connectFlags(cmd, &request.Options)
	flags := cmd.Flags()
	conn.add("pi", "`auto|require|off`; with require, a LUN without PI is a failure")
	flags.StringVar(&request.SessionCHAPFile, "discovery-chap-file", "", "ask a portal for its targets with the CHAP secrets in `FILE`")
	flags.BoolVar(&request.NoSessionAuth, "no-discovery-auth", false, "ask a portal for its targets without CHAP")
	flags.BoolVar(&request.Ublk, "ublk", false, "count whatever stops a login with --ublk as a failure")
	selfTest := flags.Bool("selftest", false, "test a local RDMA device, and print a report to pass on")
	flags.StringVar(&request.Device, "device", "", "the RDMA device for --selftest: its `NAME`, a port, an interface or an address")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		format := doctor.Finding.String
		if width := terminalWidth(); width > 0 {
			format = func(f doctor.Finding) string { return f.Fitted(width, wantsColour()) }
		}
		if *selfTest {
			return runSelfTest(flags, args, &request, *asJSON, format)
		}
		if flags.Changed("device") {
			return usagef("--device is for --selftest")
		}
		if err := resolveDoctor(conn, &request, args); err != nil {
			return err
		}
		report := []doctor.Finding{}
		var printErr error
		err := doctor.Run(untilSignal(), &request, func(f doctor.Finding) {
			for _, text := range []*string{&f.Detail, &f.Advice, &f.Fix} {
				*text = connect.Redact(*text, os.Args[1:])
			}
			if report = append(report, f); !*asJSON && printErr == nil {
				_, printErr = fmt.Print(format(f))
			}
		})
		if *asJSON {
			printErr = printJSON(report)
		}
		return cmp.Or(err, printErr)
	}
	return cmd
}

func runSelfTest(flags *pflag.FlagSet, args []string, request *doctor.Request, asJSON bool, format func(doctor.Finding) string) error {
	err := refuseEmpty(flags, "device")
	flags.Visit(func(f *pflag.Flag) {
		if f.Name != "selftest" && f.Name != "device" && f.Name != "json" {
			err = usagef("--%s is not for --selftest, which tries every mode and makes no login", f.Name)
		}
	})
	if len(args) > 0 {
		err = usagef("--selftest takes no URL or disk; name an RDMA device with --device")
	}
	if err != nil {
		return err
	}
	report, err := doctor.SelfTest(untilSignal(), request, func(port string) { note("testing %s", port) })
	if asJSON {
		return cmp.Or(err, printJSON(report))
	}
	_, printErr := fmt.Print(report.Text(format))
	return cmp.Or(err, printErr)
}

func resolveDoctor(conn *connection, request *doctor.Request, args []string) (err error) {
	conn.cmd.Flags().Visit(func(f *pflag.Flag) {
		value := f.Value.String()
		if bytes, ok := f.Value.(*size.Bytes); ok { // which rounds
			value = fmt.Sprint(int64(*bytes))
		}
		switch {
		case f.Name == "json", f.Name == "ublk", f.Name == "selftest":
		case len(args) == 0 && f.Name != "initiator-name":
			err = usagef("--%s is for a login, so give a URL", f.Name)
		default:
			request.Flags = append(request.Flags, "--"+f.Name+"="+value)
		}
	})
	if err = cmp.Or(err, refuseEmpty(conn.cmd.Flags(), "initiator-name", "discovery-chap-file")); err != nil {
		return err
	}
	if len(args) == 0 {
		return request.Resolve()
	}
	return conn.resolve(args[0], option.Where((*option.Option).Reaches), func() ([]string, error) {
		if conn.named != nil {
			request.Name, request.Volume = args[0], conn.named.volume
		}
		return nil, request.Resolve()
	})
}
