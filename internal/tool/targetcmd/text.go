package targetcmd

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/text/width"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/pi"
)

const columns = 80

// Text describes the target for a terminal. What is too long for a line goes on below, so nothing is cut off.
func (s Status) Text() string {
	var b strings.Builder
	fold(&b, "Target  ", s.Name)
	fold(&b, "PID     ", fmt.Sprint(s.PID))
	fold(&b, "Config  ", s.Config)
	fold(&b, "Refused ", s.ReloadError)
	fold(&b, "iSER    ", s.Listen)
	fold(&b, "TCP     ", s.TCPListen)
	b.WriteString("\n")
	s.writeLUNs(&b)
	fmt.Fprintf(&b, "\nSessions: %d\n", len(s.Sessions))
	for _, n := range s.Sessions {
		who := "no CHAP"
		if n.User != "" {
			who = "user " + n.User
		}
		fold(&b, "  ", n.Initiator)
		fold(&b, "    ", fmt.Sprintf("%s, %s from %s, since %s", who, n.Transport, n.Address, n.Since.Local().Format(time.DateTime)))
	}
	return b.String()
}

func (s Status) writeLUNs(b *strings.Builder) {
	var fixed strings.Builder // the columns before the path
	table := tabwriter.NewWriter(&fixed, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "LUN\tSIZE\tBLOCK\tPI\tMODE\t")
	for _, l := range s.LUNs {
		mode, protection := "rw", "off"
		if l.State != stateServing {
			mode = l.State
		} else if l.ReadOnly {
			mode = "ro"
		}
		if l.PIType != pi.None {
			protection = fmt.Sprint("type", l.PIType)
		}
		fmt.Fprintf(table, "%d\t%v\t%d\t%s\t%s\t\n", l.Number, size.Bytes(l.Size), l.BlockSize, protection, mode)
	}
	table.Flush()
	rows := strings.Split(fixed.String(), "\n")
	fold(b, rows[0], "PATH")
	for i, l := range s.LUNs {
		fold(b, rows[i+1], l.Path)
		switch indent := strings.Repeat(" ", len(rows[0])); {
		case len(l.Users) > 0:
			fold(b, indent+"users: ", strings.Join(l.Users, ", "))
		case l.Users != nil:
			fold(b, indent, "no user may reach it")
		}
	}
}

// fold writes text behind a head of ASCII, on as many lines as it takes. It writes nothing for no text.
func fold(b *strings.Builder, head, text string) {
	if text == "" {
		return
	}
	b.WriteString(head)
	used := len(head)
	for _, r := range printable.Line(text) {
		cells := 1
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			cells = 2
		}
		if used += cells; used > columns {
			b.WriteString("\n" + strings.Repeat(" ", len(head)))
			used = len(head) + cells
		}
		b.WriteRune(r)
	}
	b.WriteString("\n")
}
