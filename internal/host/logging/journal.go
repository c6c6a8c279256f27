package logging

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/base/printable"
)

// isJournal reports whether w is a standard error that systemd has connected to the journal.
func isJournal(w io.Writer) bool {
	connected, _ := journal.StderrIsJournalStream() // a malformed variable is not systemd's
	return connected && w == os.Stderr
}

// toJournal returns what sends an entry with its fields and the common ones.
// Where the journal's socket is out of reach, the message alone goes to stream.
func toJournal(stream io.Writer, common logrus.Fields) func(*logrus.Entry) {
	return func(e *logrus.Entry) {
		message, priority, fields := journalEntry(e, common)
		if journal.Send(message, priority, fields) != nil {
			fmt.Fprintf(stream, "<%d>%s\n", priority, message) // see sd-daemon(3)
		}
	}
}

var priorities = map[logrus.Level]journal.Priority{
	logrus.ErrorLevel: journal.PriErr, logrus.WarnLevel: journal.PriWarning,
	logrus.InfoLevel: journal.PriInfo, logrus.DebugLevel: journal.PriDebug,
}

// journalEntry repeats e's fields in the message, which is all that journalctl shows by default.
func journalEntry(e *logrus.Entry, common logrus.Fields) (message string, _ journal.Priority, fields map[string]string) {
	fields = map[string]string{"SYSLOG_IDENTIFIER": "iserctl"}
	for _, group := range []logrus.Fields{common, e.Data, {"msg": e.Message}} {
		for name, value := range group {
			fields["ISERCTL_"+strings.ToUpper(name)] = printable.Line(fmt.Sprint(value))
		}
	}
	message = e.Message
	for _, name := range slices.Sorted(maps.Keys(e.Data)) {
		value := fmt.Sprint(e.Data[name])
		if strings.ContainsAny(value, ` "`) {
			value = strconv.Quote(value)
		}
		message += " " + name + "=" + value
	}
	return printable.Line(message), priorities[e.Level], fields
}
