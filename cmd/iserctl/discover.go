package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

func newDiscoverCommand() *cobra.Command {
	var d connect.Discovery
	cmd := &cobra.Command{
		Use:   "discover PORTAL-URL",
		Short: "List the disks behind a portal, as URLs for login",
		Long: `Discover asks a portal for its targets, and each target for its LUNs. It prints
one URL a line for each disk at each portal, without credentials. It goes on past
a portal or target that fails, with a warning. If it finds no disk it exits 21.`,
		Example: `  iserctl discover iser://192.0.2.7
  iserctl discover iscsi://192.0.2.7:3260 --chap-file array.chap --json`,
		Args: operands("PORTAL-URL"),
	}
	conn := connectFlags(cmd, &d.Options)
	flags := cmd.Flags()
	flags.Lookup("max-transfer").Hidden = true // no blocks are moved
	flags.StringVar(&d.SessionCHAPFile, "discovery-chap-file", "", "ask for the list of targets with the CHAP secrets in `FILE`")
	flags.BoolVar(&d.NoSessionAuth, "no-discovery-auth", false, "ask for the list of targets without CHAP")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmpty(flags, "discovery-chap-file"); err != nil {
			return err
		}
		if err := conn.resolve(args[0], nil, func() ([]string, error) { return option.ResolveDiscovery(&d) }); err != nil {
			return err
		}
		disks, problems, err := option.Discover(cmd.Context(), &d)
		if err != nil {
			return err
		}
		for _, problem := range problems {
			note("warning: %v", problem)
		}
		if err := printDisks(disks, *asJSON); err != nil || len(disks) > 0 {
			return err
		}
		if slices.ContainsFunc(problems, func(err error) bool { return exit.CodeOf(err) == exit.NotAllowed }) {
			return exit.Errorf(exit.NotAllowed, "found no disk at %s, since a target did not let %s in", d.URL.Portal, d.InitiatorName)
		}
		return exit.Errorf(exit.NothingHere, "found no disk at %s; a target may show its disks only to some initiators, and this one is %s",
			d.URL.Portal, d.InitiatorName)
	}
	return cmd
}

// foundDisk is an element of what discover --json prints. Scripts rely on it.
type foundDisk struct {
	URL    string `json:"url"`
	Portal string `json:"portal"`
	Target string `json:"target"`
	LUN    int    `json:"lun"`
}

func printDisks(disks []connect.URL, asJSON bool) error {
	found := make([]foundDisk, len(disks))
	for i, u := range disks {
		found[i] = foundDisk{u.Shareable(), u.Portal, printable.Line(u.Target), u.LUN}
	}
	if asJSON {
		return printJSON(found)
	}
	for _, disk := range found {
		if _, err := fmt.Println(disk.URL); err != nil {
			return err
		}
	}
	return nil
}
