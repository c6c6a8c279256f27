package option

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
)

var codes = map[connect.Kind]exit.Code{
	connect.BadInput:    exit.BadArgument,
	connect.Unreachable: exit.Transport,
	connect.TimedOut:    exit.Timeout,
	connect.NotAllowed:  exit.NotAllowed,
	connect.Refused:     exit.FatalLogin,
	connect.LoginFailed: exit.Login,
}

// terms are the words for what is not a field in Table.
var terms = map[connect.Term]string{
	connect.CHAPSource:       "--chap-file, " + EnvPrefix + "*",
	connect.UserSource:       EnvPrefix + "USERNAME",
	connect.SecretSource:     EnvPrefix + "PASSWORD or --chap-file",
	connect.TargetCHAPSource: EnvPrefix + "TARGET_USERNAME and " + EnvPrefix + "TARGET_PASSWORD",
	connect.DiscoverCall:     `"iserctl discover"`,
	connect.RequiringPI:      "--pi require",
	connect.AutoPI:           "--pi auto",
	connect.WithoutPI:        "--pi off",
	"SessionCHAPFile":        "--discovery-chap-file",
	"NoSessionAuth":          "--no-discovery-auth",
}

func spell(term connect.Term) string {
	if rows := Where(func(o *Option) bool { return o.Field == string(term) }); rows != nil {
		return rows.String()
	}
	return spellOthers(term)
}

// spellOthers is for the checks in Table, which cannot refer to it.
func spellOthers(term connect.Term) string { return terms[term] }

// Explain gives an error of package connect its exit code, and has it name flags
// and variables. Every such error passes through it on its way to the user.
func Explain(err error) error {
	if err == nil {
		return nil
	}
	code, ok := codes[connect.KindOf(err)]
	if code == exit.BadArgument && errors.Is(err, fs.ErrPermission) { // a file of secrets
		code = exit.Permission
	}
	if err = (respelled{err, respell(err.Error(), err, spell)}); ok {
		err = exit.With(code, err)
	}
	return err
}

func explainAll(errs []error) (messages []string) {
	for _, err := range errs {
		messages = append(messages, Explain(err).Error())
	}
	return messages
}

type respelled struct {
	cause   error
	message string
}

func (e respelled) Error() string { return e.message }
func (e respelled) Unwrap() error { return e.cause }

// respell rewrites the part of message that each connect.Error in err's tree gave, from the outside in.
func respell(message string, err error, spell func(connect.Term) string) string {
	if e, ok := err.(*connect.Error); ok { //nolint:errorlint // this is the walk
		message = strings.Replace(message, e.Error(), e.Spelled(spell), 1)
	}
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case interface{ Unwrap() error }:
		message = respell(message, err.Unwrap(), spell)
	case interface{ Unwrap() []error }:
		for _, cause := range err.Unwrap() {
			message = respell(message, cause, spell)
		}
	}
	return message
}

// Open is connect.Open for the command line.
func Open(ctx context.Context, o connect.Options, hooks connect.Hooks) (*lun.Disk, error) {
	disk, err := connect.Open(ctx, o, hooks)
	return disk, Explain(err)
}

// Disks is Options.Disks for the command line.
func Disks(ctx context.Context, o connect.Options) ([]connect.URL, error) {
	disks, err := o.Disks(ctx)
	return disks, Explain(err)
}

// Discover is Discovery.Discover for the command line.
func Discover(ctx context.Context, d *connect.Discovery) (disks []connect.URL, problems []error, err error) {
	disks, problems, err = d.Discover(ctx)
	for i := range problems {
		problems[i] = Explain(problems[i])
	}
	if connect.KindOf(err) == connect.NotAllowed {
		err = fmt.Errorf("%w; for a portal with other rules for discovery there are --discovery-chap-file and --no-discovery-auth", err)
	}
	return disks, problems, Explain(err)
}
