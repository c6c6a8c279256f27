package daemon

import (
	"fmt"
	"io"
	"os"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect/trace"
)

// The values of --log-format.
const (
	LogText = "text"
	logJSON = "json"
)

const timestampFormat = "2006-01-02T15:04:05.000Z07:00"

func checkLogFormat(format string) error {
	if format != "" && format != LogText && format != logJSON {
		return exit.Errorf(exit.BadArgument, "--log-format %q: want %s or %s", format, LogText, logJSON)
	}
	return nil
}

// newLogger returns a logger that writes one line for each entry, with control
// characters escaped.
func newLogger(w io.Writer, format string) *logrus.Logger {
	log := logrus.New()
	log.SetOutput(w)
	log.SetLevel(logrus.DebugLevel) // which only a trace uses
	log.SetFormatter(&logrus.TextFormatter{DisableColors: true, TimestampFormat: timestampFormat})
	if format == logJSON {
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

// StderrLog returns the log of a command that has no file for one. It goes to the
// journal if standard error does. flush follows the last entry.
func StderrLog(format string) (logf func(string, ...any), flush func(), err error) {
	if err := checkLogFormat(format); err != nil {
		return nil, nil, err
	}
	log := newLogger(os.Stderr, format)
	if !isJournal(os.Stderr) {
		return log.Infof, func() {}, nil
	}
	r := startRelay(toJournal(os.Stderr, nil))
	log.SetOutput(io.Discard)
	log.AddHook(r)
	return log.Infof, r.stop, nil
}

// startLog sets a.log. console, if not nil, gets a copy of the log, or the
// journal does if console leads there.
func (a *attachment) startLog(opts *Options, console io.Writer) (io.Closer, error) {
	file, err := openLog(a.slot.logPath())
	if err != nil {
		return nil, err
	}
	a.files.add(file.putBack)
	a.log = newLogger(unfailing{file}, opts.LogFormat)
	outputs := &logOutputs{file: file}
	if console != nil {
		deliver := toConsole(console, a.log.Formatter)
		if isJournal(console) {
			deliver = toJournal(console, logrus.Fields{"url": opts.URL.String()})
		}
		outputs.relay = startRelay(deliver)
		a.log.AddHook(outputs.relay)
	}
	if opts.Trace {
		outputs.stopTrace = trace.Start(func(l trace.Line) {
			a.log.WithTime(l.Time).WithFields(logrus.Fields{"conn": l.Conn, "line": l.Text}).Debug("trace")
		})
	}
	return outputs, nil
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

// logOutputs is what startLog has started. All but the file may be nil.
type logOutputs struct {
	stopTrace func()
	relay     *relay
	file      *logFile
}

func (o *logOutputs) Close() error {
	if o.stopTrace != nil {
		o.stopTrace()
	}
	if o.relay != nil {
		o.relay.stop()
	}
	return o.file.Close()
}
