// Package logging writes the log of a serving process: to a file of bounded size,
// to a terminal and to the journal. Nothing that logs waits for a reader.
package logging

import (
	"fmt"
	"io"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
)

// The values of --log-format.
const (
	Text = "text"
	JSON = "json"
)

const timestampFormat = "2006-01-02T15:04:05.000Z07:00"

// checkFormat refuses an unknown format. The empty one is Text.
func checkFormat(format string) error {
	if format != "" && format != Text && format != JSON {
		return exit.Errorf(exit.BadArgument, "--log-format %q: want %s or %s", format, Text, JSON)
	}
	return nil
}

// New returns a logger that writes one line for each entry, with control
// characters escaped.
func New(w io.Writer, format string) *logrus.Logger {
	log := logrus.New()
	log.SetOutput(w)
	log.SetLevel(logrus.DebugLevel) // which only a trace uses
	log.SetFormatter(&logrus.TextFormatter{DisableColors: true, TimestampFormat: timestampFormat})
	if format == JSON {
		log.SetFormatter(&jsonFormatter{logrus.JSONFormatter{TimestampFormat: timestampFormat, DisableHTMLEscape: true}})
	}
	return log
}

// jsonFormatter gives each field the value that it has in a text log.
type jsonFormatter struct{ logrus.JSONFormatter }

func (f *jsonFormatter) Format(e *logrus.Entry) ([]byte, error) {
	fields := make(logrus.Fields, len(e.Data))
	for name, value := range e.Data {
		switch value.(type) {
		case string, error, fmt.Stringer:
			value = printable.Line(fmt.Sprint(value))
		}
		fields[name] = value
	}
	return f.JSONFormatter.Format(&logrus.Entry{Time: e.Time, Level: e.Level, Message: e.Message, Data: fields})
}

// Stderr returns the log of a command that has no file for one. It goes to the
// journal if standard error does. flush follows the last entry.
func Stderr(format string) (log *logrus.Logger, flush func(), err error) {
	if err := checkFormat(format); err != nil {
		return nil, nil, err
	}
	log = New(os.Stderr, format)
	if !isJournal(os.Stderr) {
		return log, func() {}, nil
	}
	r := startRelay(toJournal(os.Stderr, nil))
	log.SetOutput(io.Discard)
	log.AddHook(r)
	return log, r.stop, nil
}

// Log is a logger with a file.
type Log struct {
	*logrus.Logger
	file  *logFile
	relay *relay // nil without a console
}

// Open appends to the log at path. console, if not nil, gets a copy. If it leads to
// the journal, that gets the copy, with the common fields in each entry.
func Open(path, format string, console io.Writer, common logrus.Fields) (*Log, error) {
	file, err := openLog(path)
	if err != nil {
		return nil, err
	}
	l := &Log{Logger: New(unfailing{file}, format), file: file}
	if console != nil {
		deliver := toConsole(console, l.Formatter)
		if isJournal(console) {
			deliver = toJournal(console, common)
		}
		l.relay = startRelay(deliver)
		l.AddHook(l.relay)
	}
	return l, nil
}

// PutBack gives a file that was deleted its name again, with what it held.
func (l *Log) PutBack() error { return l.file.putBack() }

// Close follows the last entry.
func (l *Log) Close() error {
	if l.relay != nil {
		l.relay.stop()
	}
	return l.file.Close()
}

// unfailing hides a full runtime folder from logrus, which would complain of each
// entry on standard error, and wait for whoever reads that.
type unfailing struct{ io.Writer }

func (u unfailing) Write(line []byte) (int, error) {
	_, _ = u.Writer.Write(line)
	return len(line), nil
}

func toConsole(console io.Writer, f logrus.Formatter) func(*logrus.Entry) {
	return func(e *logrus.Entry) {
		if line, err := f.Format(e); err == nil {
			_, _ = console.Write(line) // its reader may be gone, and the file has the entry
		}
	}
}
