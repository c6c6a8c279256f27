package targetcmd

import (
	"errors"
	"regexp"
	"slices"
	"strconv"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// plan is what the flags, the configuration file and the file of secrets ask for.
type plan struct {
	targetconfig.Config
	secrets  chap.File
	warnings []string
}

// Check reports what a start would refuse, as far as that shows without taking a
// port or changing a file. A running target is not in its way.
func Check(o Options, log target.Log) error {
	p, err := o.plan()
	if err != nil {
		return err
	}
	if _, err := connect.Provider(p.Provider); err != nil {
		return p.Explain("provider", option.Explain(err))
	}
	p.warn(log)
	for _, c := range p.LUNs {
		preview, err := o.look(c)
		if err == nil && preview.Creates {
			err = c.Explain("path", store.CheckPlace(c.Path))
		}
		if err != nil && exit.CodeOf(err) != exit.Busy || errors.Is(err, vfs.ErrHeld) {
			return err
		}
	}
	return nil
}

// plan touches no LUN.
func (o Options) plan() (p plan, err error) {
	if o.Config == "" {
		p.Settings = o.Settings
		o.Each.Create, o.Each.StateDir = true, o.StateDir
		p.LUNs, err = parseLUNs(o.LUNs, o.Each)
	} else {
		p.Config, err = targetconfig.Read(o.Config, o.Settings, o.Given)
	}
	if err != nil {
		return p, err
	}
	if err := connect.CheckName(p.Name); err != nil {
		return p, p.Explain("name", exit.Errorf(exit.BadArgument, "--name %w", err))
	}
	if err := p.readSecrets(); err != nil {
		return p, p.Explain("chap_file", err)
	}
	if _, _, err := addresses(p.Settings); err != nil {
		return p, p.Explain("listen", err)
	}
	p.warnings = append(p.warnings, connect.NameWarnings("target", p.Name)...)
	if len(p.LUNs) == 0 {
		p.warnings = append(p.warnings, o.Config+" has no [[lun]], so there is nothing to serve yet")
	}
	known := make(map[string]bool)
	for _, c := range p.secrets.Users {
		known[c.User] = true
	}
	for i := range p.LUNs {
		c := &p.LUNs[i]
		c.ReadOnly, c.Protect = c.ReadOnly || o.Each.ReadOnly, c.Protect || o.Each.Protect
		if c.Users != nil && p.CHAPFile == "" {
			return p, c.Errorf("users", "users are CHAP users; name the file of their secrets with chap_file")
		}
		if i := slices.IndexFunc(c.Users, func(user string) bool { return !known[user] }); i >= 0 {
			return p, c.Errorf("users", "%s has no user %.64q; add it there, or mend the name", p.CHAPFile, c.Users[i])
		}
	}
	return p, nil
}

func (p *plan) warn(log target.Log) {
	for _, warning := range p.warnings {
		log.Warnf("%s", warning)
	}
}

func (p *plan) readSecrets() (err error) {
	switch {
	case p.CHAPFile == "":
		return nil
	case p.NoAuth:
		return exit.Errorf(exit.BadArgument, "--chap-file and --no-auth contradict each other; leave one out")
	}
	if p.secrets, p.warnings, err = chap.ReadFile(p.CHAPFile); err != nil {
		return exit.Errorf(exit.BadArgument, "--chap-file: %w", err)
	}
	for _, user := range p.secrets.Users {
		p.warnings = append(p.warnings, user.Warnings()...)
	}
	p.warnings = append(p.warnings, p.secrets.Target.Warnings()...)
	return nil
}

var numberedLUN = regexp.MustCompile(`(?s)^(-?\d+)=(.*)`)

// parseLUNs takes each --lun: N=FILE, or a FILE that follows the one before it.
func parseLUNs(args []string, each targetconfig.LUN) (luns []targetconfig.LUN, err error) {
	if len(args) == 0 {
		return nil, exit.Errorf(exit.BadArgument, "there is nothing to serve; give --lun FILE or --config FILE")
	}
	taken := make(map[int]bool)
	for _, arg := range args {
		each.Path = arg
		if m := numberedLUN.FindStringSubmatch(arg); m != nil {
			each.Number, err = strconv.Atoi(m[1])
			each.Path = m[2]
		}
		switch _, ok := scsi.NewLUN(each.Number); {
		case err != nil || !ok:
			return nil, exit.Errorf(exit.BadArgument, "--lun %q: a LUN's number is from 0 to %d", arg, scsi.MaxLUNNumber)
		case taken[each.Number]:
			return nil, exit.Errorf(exit.BadArgument, "--lun %q: LUN %d is taken; choose another with --lun N=FILE", arg, each.Number)
		case each.Path == "":
			return nil, exit.Errorf(exit.BadArgument, "--lun %q names no file", arg)
		}
		luns, taken[each.Number] = append(luns, each), true
		each.Number++
	}
	return luns, nil
}
