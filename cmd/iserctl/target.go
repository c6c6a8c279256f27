package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/internal/host/pressure"
	"github.com/iserctl/iserctl/internal/host/threads"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/tool/targetcmd"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
	"github.com/iserctl/iserctl/pi"
)

func newTargetCommand() *cobra.Command {
	var opts targetcmd.Options
	cmd := &cobra.Command{
		Use:   "target (--lun [N=]FILE... | --config FILE)",
		Short: "Serve files and block devices as LUNs over iSER and iSCSI, with PI",
		Long: `Target serves each FILE as a LUN, numbered from 0 or as N=FILE says, and prints
their URLs once it is ready. It creates a missing FILE; one that it has served
before keeps its format. It stays in the foreground, and syncs the files on
SIGINT or SIGTERM. To grow a LUN, enlarge its FILE and send SIGHUP.

With --config, a TOML file gives the settings, and each LUN with its own size,
format and users. A flag wins over the key of its name. SIGHUP or --reload then
adds, grows and removes LUNs. The smallest such file is:

  version = 1
  [[lun]]
  number = 0
  path = "disk.img"

A LUN also takes create, size, block_size, pi_type, read_only, protect,
state_dir and users. A missing image is made only with create = true.`,
		Example: `  iserctl target --lun disk.img --size 1GiB
  iserctl target --lun 1=a.img --lun 300=b.img --tcp-listen 127.0.0.1:3261
  iserctl target --lun disk.img --listen 192.0.2.7:3260 --chap-file secrets
  iserctl target --config target.toml --reload`,
		Args: operands(),
	}
	flags := cmd.Flags()
	opts.Given = flags.Changed
	flags.StringVar(&opts.Config, "config", "", "take the settings and the LUNs from `FILE`")
	check := flags.Bool("check", false, "only check the settings and the LUNs, and change nothing")
	reload := flags.Bool("reload", false, "reload the running target that has this --config, and wait")
	flags.StringArrayVar(&opts.LUNs, "lun", nil, "serve `[N=]FILE` as LUN N, or as the next one")
	lunSize := size.Bytes(store.DefaultSize)
	flags.Var(&lunSize, "size", "size of a new LUN, or to grow one to")
	blockSize := flags.Int("block-size", store.DefaultBlockSize, "bytes in a block of a new LUN: `512|4096`")
	piType := flags.Uint8("pi-type", uint8(store.DefaultPIType), "protection type of a new LUN, or 0 for none: `0|1|2|3`")
	flags.BoolVar(&opts.Each.ReadOnly, "read-only", false, "write-protect every LUN")
	flags.BoolVar(&opts.Each.Protect, "protect", false, "make the missing tuples of every LUN, in the background")
	flags.StringVar(&opts.StateDir, "state-dir", "", "keep side files in `DIR`; a block device needs that")
	flags.IntVar(&opts.MaxConnections, "max-connections", target.DefaultMaxConnections, "refuse logins beyond `N` connections")
	flags.StringVar(&opts.Listen, "listen", targetcmd.DefaultListen, "listen for iSER at `ADDR`; port 0 picks a free port")
	flags.StringVar(&opts.TCPListen, "tcp-listen", "", "also listen for plain iSCSI at `ADDR`")
	flags.StringVar(&opts.Name, "name", targetcmd.DefaultName, "the target's `IQN`")
	flags.StringVar(&opts.Provider, "provider", connect.ProviderIWARP, "RDMA provider: `iwarp|rdma-core`")
	flags.StringVar(&opts.CHAPFile, "chap-file", "", "demand CHAP, with the secrets in `FILE`")
	flags.BoolVar(&opts.NoAuth, "no-auth", false, "allow an address beyond loopback, where anyone may log in")
	poll := flags.Bool("poll", false, "never sleep: spend a core for each session, up to half of the cores, to cut the latency")
	var log option.Login
	optionFlag(cmd, option.ByFlag("log-format"), &log)

	cmd.RunE = func(*cobra.Command, []string) error {
		if lunSize == 0 || *blockSize == 0 { // which the store takes for "not given"
			return usagef("--size and --block-size cannot be 0")
		}
		err := checkTargetFlags(flags, &opts)
		if err != nil {
			return err
		}
		if *reload {
			return targetcmd.Reload(cmd.Context(), opts.Config, func(text string) { note("%s", text) })
		}
		// Only a flag that was given can contradict an existing LUN.
		if flags.Changed("size") {
			opts.Each.Size = lunSize
		}
		if flags.Changed("block-size") {
			opts.Each.BlockSize = *blockSize
		}
		if flags.Changed("pi-type") {
			opts.Each.PIType = new(pi.Type(*piType))
		}
		logger, flushLog, err := logging.Stderr(log.LogFormat)
		if err != nil {
			return err
		}
		defer flushLog()
		if *check {
			return targetcmd.Check(opts, logger)
		}
		// A disk on this machine may wait for us while it frees memory.
		if err := pressure.Become(); err != nil {
			return err
		}
		_ = pressure.PinProgram() // a target needs no privileges, so their lack is no news
		if *poll {
			threads.Poll(math.MaxInt)
		} else {
			threads.Fit(math.MaxInt, true)
		}
		// SIGHUP does not end this command, and nor does losing the reader of its log.
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		signal.Ignore(syscall.SIGPIPE)
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		opts.Hangups = hangups
		return targetcmd.Run(ctx, opts, logger, printURLs)
	}
	return cmd
}

// checkTargetFlags refuses flags that do not go together, and makes the path of --config absolute.
func checkTargetFlags(flags *pflag.FlagSet, o *targetcmd.Options) (err error) {
	for _, name := range []string{"chap-file", "config", "state-dir"} {
		if f := flags.Lookup(name); f.Changed && f.Value.String() == "" { // an unset variable must not turn CHAP off
			return usagef("--%s names no file", name)
		}
	}
	switch reload, _ := flags.GetBool("reload"); {
	case o.MaxConnections < 1 || o.MaxConnections > targetconfig.MaxConnections:
		return usagef("--max-connections is from 1 to %d", targetconfig.MaxConnections)
	case reload && (o.Config == "" || flags.NFlag() > 2):
		return usagef("--reload takes --config FILE and no other flag")
	case o.Config == "":
		return nil
	}
	for _, name := range []string{"lun", "size", "block-size", "pi-type"} {
		if flags.Changed(name) {
			return usagef("--%s does not go with --config, where each [[lun]] has its own; put it into the file", name)
		}
	}
	o.Config, err = filepath.Abs(o.Config)
	return err
}

// printURLs uses one write, so that a script that has seen one URL sees them all.
func printURLs(urls []connect.URL) error {
	var text []byte
	for _, u := range urls {
		text = fmt.Appendln(text, u)
	}
	_, err := os.Stdout.Write(text)
	return err
}
