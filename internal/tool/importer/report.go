package importer

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/pi"
)

// Report is what import --json prints. Scripts rely on it. It holds no secret.
type Report struct {
	Attachments []Entry  `json:"attachments"`
	Warnings    []string `json:"warnings"`
	Problems    []string `json:"problems"`
	Commands    []string `json:"iscsiadm_commands"`
}

// Entry describes one attachment.
type Entry struct {
	URL    string  `json:"url"`
	Result outcome `json:"result"`
	Name   string  `json:"name,omitzero"` // of its saved attachment, once there is one

	Startup string `json:"startup"`
	// Flags are those of the same login on the command line.
	Flags          []string `json:"flags"`
	CHAPUser       string   `json:"chap_user,omitzero"`
	TargetCHAPUser string   `json:"target_chap_user,omitzero"`

	Identity string  `json:"identity"`
	Serial   string  `json:"serial"`
	Size     int64   `json:"size"`
	PIType   pi.Type `json:"pi_type"`

	Sources []string `json:"node_records"`
}

// Report describes p as it stands.
func (p *Plan) Report() Report {
	r := Report{Attachments: []Entry{}, Warnings: []string{}, Problems: []string{}, Commands: p.bootCommands()}
	for _, a := range p.attachments {
		r.Attachments = append(r.Attachments, a.entry())
	}
	for _, warning := range p.warnings {
		r.Warnings = append(r.Warnings, printable.Line(warning))
	}
	for _, problem := range p.Problems {
		r.Problems = append(r.Problems, printable.Line(problem.Error()))
	}
	return r
}

func (a *attachment) entry() Entry {
	o := a.saved.Options
	e := Entry{
		URL: o.URL.Shareable(), Result: a.outcome, Name: a.saved.Name, Startup: a.saved.Startup(), Flags: flags(o.Options),
		CHAPUser: printable.Line(o.URL.CHAP.User), TargetCHAPUser: printable.Line(o.URL.TargetCHAP.User),
		Identity: o.Volume.Identity, Serial: o.Volume.Serial, Size: a.info.Size, PIType: o.Volume.PIType,
	}
	for _, r := range a.paths {
		e.Sources = append(e.Sources, printable.Line(r.Path))
	}
	return e
}

func flags(o connect.Options) []string {
	var list []string
	add := func(name string, value any, given bool) {
		if given {
			list = append(list, printable.Line(fmt.Sprintf("--%s=%v", name, value)))
		}
	}
	for _, portal := range o.Portals {
		add("portal", portal, true)
	}
	add("initiator-name", o.InitiatorName, o.InitiatorName != "")
	add("queues", o.Queues, o.Queues > 1)
	add("depth", o.Depth, o.Depth != 0)
	add("recovery-timeout", o.RecoveryTimeout, true)
	add("login-timeout", o.LoginTimeout, o.LoginTimeout != 0)
	add("ping-interval", o.PingInterval, o.PingInterval > 0)
	add("ping-interval", "off", o.PingInterval == connect.PingOff)
	add("ping-timeout", o.PingTimeout, o.PingTimeout != 0)
	return list
}

// WriteText lists the attachments for a person. LUNs that have the same settings share a heading.
func (r Report) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	last := ""
	for _, e := range r.Attachments {
		if heading := e.heading(); heading != last {
			if last != "" {
				fmt.Fprintln(table)
			}
			fmt.Fprint(table, heading)
			last = heading
		}
		protection := "no PI"
		if e.PIType != pi.None {
			protection = fmt.Sprint("PI type ", e.PIType)
		}
		fmt.Fprintf(table, "  %s\t%s\t%v\t%s\t%s\n", e.Result, e.URL, size.Bytes(e.Size), protection, cmp.Or(e.Identity, "no designator"))
	}
	return table.Flush()
}

func (e Entry) heading() string {
	auth := "none"
	if e.CHAPUser != "" {
		auth = e.CHAPUser + ", with a secret"
	}
	if e.TargetCHAPUser != "" {
		auth += "; the target is " + e.TargetCHAPUser + ", with a secret"
	}
	return fmt.Sprintf("from:    %s\nstartup: %s\nCHAP:    %s\nflags:   %s\n",
		strings.Join(e.Sources, "\n         "), e.Startup, auth, strings.Join(e.Flags, " "))
}
