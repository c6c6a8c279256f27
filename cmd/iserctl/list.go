package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/pi"
)

var errNothingAttached = exit.Errorf(exit.NothingHere, "this user has nothing attached")

func newListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show the attached LUNs",
		Long: `List shows your attachments, also those whose process is stopped or dead.
With none it exits 21, as iscsiadm does; with --json it prints [] and exits 0.`,
		Example: `  iserctl list
  iserctl list --saved
  iserctl list --json | jq -r '.[].log'`,
		Args: operands(),
	}
	onlySaved := cmd.Flags().Bool("saved", false, "show the saved attachments, attached or not")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		entries, err := listAttachments(cmd.Context())
		if err != nil {
			return err
		}
		if *onlySaved {
			return listSaved(entries, *asJSON)
		}
		list := make([]listed, len(entries))
		for i, e := range entries {
			list[i] = describe(e.Status)
		}
		if *asJSON {
			return printJSON(list)
		}
		return printList(list)
	}
	return cmd
}

// listed is an attachment in JSON. Scripts rely on it.
type listed struct {
	record.Status
	Links []string `json:"links,omitzero"`
}

func describe(s record.Status) listed { return listed{s, s.Links()} }

func printList(list []listed) error {
	if len(list) == 0 {
		return errNothingAttached
	}
	rows := [][]any{{"DEVICE", "STATE", "SIZE", "MODE", "PI", "PROVIDER", "REGISTRATION", "PID", "URL"}}
	for _, s := range list {
		mode, protection := "rw", "off"
		if s.ReadOnly {
			mode = "ro"
		}
		if s.PIType != pi.None {
			protection = fmt.Sprint("type", s.PIType)
		}
		rows = append(rows, []any{
			cmp.Or(s.Device, "-"), s.State, size.Bytes(s.Size), mode, protection,
			cmp.Or(s.Provider, "-"), cmp.Or(s.Registration, "-"), s.PID, cmp.Or(s.URL, "-"),
		})
		if len(s.Paths) > 1 {
			for _, p := range s.Paths {
				rows = append(rows, []any{"  path", p.State, "", "", "", "", "", "", pathLine(s.URL, p)})
			}
		}
	}
	return printFitted(rows, 1)
}
