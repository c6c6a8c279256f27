package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/daemon"
	"github.com/iserctl/iserctl/internal/size"
	"github.com/iserctl/iserctl/internal/stack"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/targetcmd"
	"github.com/iserctl/iserctl/pi"
)

func newTargetCommand() *cobra.Command {
	var opts targetcmd.Options
	cmd := &cobra.Command{
		Use:   "target --lun FILE [--lun FILE]...",
		Short: "Serve files as LUNs over iSER, with PI",
		Long: `Target serves each FILE as a LUN, numbered from 0, and prints their URLs once it
is ready. It creates a missing FILE; one that it has served before keeps its
format. It stays in the foreground, and syncs the files on SIGINT or SIGTERM.`,
		Example: `  iserctl target --lun disk.img --size 1GiB
  iserctl target --lun a.img --lun b.img --listen 192.0.2.7:3260 --no-auth`,
		Args: operands(),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.Files, "lun", nil, "serve `FILE` as the next LUN")
	lunSize := size.Bytes(store.DefaultSize)
	flags.Var(&lunSize, "size", "size of a new LUN")
	blockSize := flags.Int("block-size", store.DefaultBlockSize, "bytes in a block of a new LUN: `512|4096`")
	piType := flags.Uint8("pi-type", uint8(store.DefaultPIType), "protection type of a new LUN, or 0 for none: `0|1|2|3`")
	flags.StringVar(&opts.Listen, "listen", targetcmd.DefaultListen, "listen at `ADDR`; port 0 picks a free port")
	flags.StringVar(&opts.Name, "name", targetcmd.DefaultName, "the target's `IQN`")
	flags.StringVar(&opts.Provider, "provider", stack.ProviderIWARP, "RDMA provider: `iwarp|rdma-core`")
	flags.BoolVar(&opts.NoAuth, "no-auth", false, "allow an address beyond loopback, where anyone may log in")

	cmd.RunE = func(*cobra.Command, []string) error {
		if lunSize == 0 || *blockSize == 0 { // which the store takes for "not given"
			return usagef("--size and --block-size cannot be 0")
		}
		// Only a flag that was given can contradict an existing LUN.
		if flags.Changed("size") {
			opts.Format.Size = int64(lunSize)
		}
		if flags.Changed("block-size") {
			opts.Format.BlockSize = *blockSize
		}
		if flags.Changed("pi-type") {
			opts.Format.PIType = new(pi.Type(*piType))
		}
		return targetcmd.Run(untilSignal(), opts, daemon.NewLogger(os.Stderr).Infof, printURLs)
	}
	return cmd
}

// printURLs uses one write, so that a script that has seen one URL sees them all.
func printURLs(urls []stack.URL) error {
	var text []byte
	for _, u := range urls {
		text = fmt.Appendln(text, u)
	}
	_, err := os.Stdout.Write(text)
	return err
}
