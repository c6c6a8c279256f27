package main

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/version"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// build describes this binary. Scripts rely on its JSON form.
type build struct {
	Version   string   `json:"version"`
	Commit    string   `json:"commit"`
	Providers []string `json:"providers"`
	Go        string   `json:"go"`
	Platform  string   `json:"platform"`
}

func thisBuild() build {
	b := build{Providers: []string{connect.ProviderIWARP}, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	b.Version, b.Commit = version.Get()
	if rdmacore.BuiltIn {
		b.Providers = append(b.Providers, connect.ProviderRDMACore)
	}
	b.Providers = append(b.Providers, connect.ProviderTCP)
	return b
}

func (b build) String() string {
	return fmt.Sprintf("iserctl %s\ncommit     %s\nproviders  %s\nbuilt with %s for %s\n",
		b.Version, cmp.Or(b.Commit, version.Unknown), strings.Join(b.Providers, " "), b.Go, b.Platform)
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version, the commit and the providers built in",
		Long: `Version describes this binary. RDMA devices need the provider rdma-core, which
the packages have and the static binaries lack. A running attachment keeps the
version that started it until "iserctl restart".`,
		Example: `  iserctl version
  iserctl version --json | jq -r '.providers[]'`,
		Args: operands(),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if *asJSON {
			return printJSON(thisBuild())
		}
		_, err := fmt.Print(thisBuild())
		return err
	}
	return cmd
}

// addVersionFlag stands in for cobra's --version, which prints only one line unless it is given a template.
func addVersionFlag(root *cobra.Command) {
	asked, otherwise := root.Flags().Bool("version", false, `the same as "iserctl version"`), root.RunE
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if !*asked {
			return otherwise(cmd, args)
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), thisBuild())
		return err
	}
}
