package targetcmd

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/base/wrap"
	"github.com/iserctl/iserctl/pi"
)

// page is text in lines of so many columns, or of any length if that is 0.
type page struct {
	strings.Builder
	columns int
}

// Text describes the target. What is too long for the columns goes on below, so nothing
// is cut off. With 0 columns, as for a pipe, no line is broken.
func (s Status) Text(columns int) string {
	b := page{columns: columns}
	b.fold("Target  ", s.Name)
	b.fold("PID     ", fmt.Sprint(s.PID))
	b.fold("Config  ", s.Config)
	b.fold("Refused ", s.ReloadError)
	b.fold("iSER    ", s.Listen)
	b.fold("TCP     ", s.TCPListen)
	b.WriteString("\n")
	s.writeLUNs(&b)
	fmt.Fprintf(&b, "\nSessions: %d\n", len(s.Sessions))
	for _, n := range s.Sessions {
		who := "no CHAP"
		if n.User != "" {
			who = "user " + n.User
		}
		b.fold("  ", n.Initiator)
		b.fold("    ", fmt.Sprintf("%s, %s from %s, since %s", who, n.Transport, n.Address, n.Since.Local().Format(time.DateTime)))
	}
	return b.String()
}

func (s Status) writeLUNs(b *page) {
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
	b.fold(rows[0], "PATH")
	for i, l := range s.LUNs {
		b.fold(rows[i+1], l.Path)
		switch indent := strings.Repeat(" ", len(rows[0])); {
		case len(l.Users) > 0:
			b.fold(indent+"users: ", strings.Join(l.Users, ", "))
		case l.Users != nil:
			b.fold(indent, "no user may reach it")
		}
	}
}

// fold writes text behind a head, on as many lines as it takes, and breaks no word. It writes nothing for no text.
func (b *page) fold(head, text string) {
	switch text = printable.Line(text); {
	case text == "":
	case b.columns == 0 || utf8.RuneCountInString(head+text) <= b.columns:
		b.WriteString(head + text + "\n")
	default:
		b.WriteString(wrap.Text(head, text, len(head), b.columns))
	}
}
