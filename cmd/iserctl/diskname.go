package main

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/boot"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// diskHelp ends the help of each command whose usage has DISK.
const diskHelp = "DISK is a device, a link to one, a socket, a URL or a saved name."

// explainOperands adds diskHelp to cmd and to the commands below it.
func explainOperands(cmd *cobra.Command) {
	if strings.Contains(cmd.Use, "DISK") {
		cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\n" + diskHelp
	}
	for _, child := range cmd.Commands() {
		explainOperands(child)
	}
}

func defaultSite() (boot.Site, error) {
	return boot.DefaultSite(func(warning string) { note("warning: %s", warning) })
}

// findDisk returns the disk that the user calls name.
func findDisk(ctx context.Context, name string) (boot.Disk, error) {
	site, err := defaultSite()
	if site.Runtime == "" { // else the user has no home, and so no saved attachments
		return boot.Disk{}, err
	}
	return site.Find(ctx, name)
}

// findAttachment is findDisk for a command that needs the disk attached.
func findAttachment(ctx context.Context, name string) (attach.Entry, error) {
	disk, err := findDisk(ctx, name)
	switch {
	case err != nil:
		return attach.Entry{}, err
	case disk.Attached == nil:
		return attach.Entry{}, exit.Errorf(exit.NoSession, `%s is not attached; it is saved, so "iserctl restore %s" attaches it`, name, disk.SavedName())
	}
	return *disk.Attached, nil
}

// named is what a connection has learnt from a disk's name that is not a URL.
type named struct {
	disk   boot.Disk
	volume option.Volume
}

// locate sets the URL. A name that is none brings the disk's values for rows too, unless flags give them.
func (c *connection) locate(name string, rows option.Options) (err error) {
	if c.name = name; connect.IsURL(name) || rows == nil {
		c.opts.URL, err = c.parseURL(name)
		return err
	}
	disk, err := findDisk(c.cmd.Context(), name)
	if exit.CodeOf(err) == exit.NoSession {
		return c.unknownDisk(name)
	} else if err != nil {
		return err
	}
	known, err := disk.Options()
	if err != nil {
		return err
	}
	rows.Inherit(c.options, known, c.cmd.Flags().Changed)
	c.named = &named{disk, known.Volume}
	return nil
}

// unknownDisk quotes no name that may be a URL without its scheme, since that can hold a secret.
func (c *connection) unknownDisk(name string) error {
	_, badURL := c.parseURL(name)
	_, missing := os.Lstat(name)
	switch {
	case missing != nil && !saved.IsName(name) && !strings.HasPrefix(name, "/") && !strings.HasPrefix(name, "."):
		return badURL
	case strings.Contains(c.cmd.Use, "URL"): // as a rule its disks are not known yet
		return exit.Errorf(exit.BadArgument, "%w; no attached or saved disk has that name either", badURL)
	}
	return exit.Errorf(exit.BadArgument, `%s is neither attached nor saved, and a URL has the form %s; "iserctl list" and "iserctl list --saved" show the disks`,
		name, connect.URLForm)
}

// lacksSecrets returns advice if the disk needs credentials that nothing has given.
func (c *connection) lacksSecrets() (advice string) {
	if e := c.named; e == nil || e.disk.Attached == nil || !e.disk.Attached.Attached().LacksSecrets(c.opts) {
		return ""
	}
	return c.name + " was attached with CHAP, and only a saved attachment keeps its secrets; give them with --chap-file"
}
