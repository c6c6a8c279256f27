package logging

import (
	"errors"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

const (
	// maxLogHalf bounds each of the two log files. The runtime folder is in
	// memory, and a bad disk can fail every read.
	maxLogHalf = 1 << 20
	// OlderSuffix follows a log's path in that of its older half.
	OlderSuffix = ".1"
)

// logFile is a log of bounded size.
type logFile struct {
	path string

	mu   sync.Mutex
	file *os.File
	size int64
}

// openLog appends to the log, so that a dead process's last words stay.
func openLog(path string) (*logFile, error) {
	l := &logFile{path: path}
	return l, l.open()
}

func (l *logFile) open() error {
	f, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		// A detached process has no standard error for a panic to go to.
		err = debug.SetCrashOutput(f, debug.CrashOptions{})
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	if l.file != nil {
		_ = l.file.Close()
	}
	l.file, l.size = f, size
	return nil
}

// putBack gives a log that was deleted its name again, with what it held.
func (l *logFile) putBack() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if safefile.StillNamed(l.file) {
		return nil
	}
	held, err := io.ReadAll(io.NewSectionReader(l.file, 0, l.size))
	if err = errors.Join(err, l.open()); err != nil {
		return err
	}
	n, err := l.file.Write(held)
	l.size += int64(n)
	return err
}

func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size+int64(len(line)) > maxLogHalf {
		if !safefile.StillNamed(l.file) { // the name may be another's now
			return 0, os.ErrNotExist
		}
		if err := os.Rename(l.path, l.path+OlderSuffix); err != nil {
			return 0, err
		}
		if err := l.open(); err != nil {
			return 0, err
		}
	}
	n, err := l.file.Write(line)
	l.size += int64(n)
	return n, err
}

func (l *logFile) Close() error {
	return errors.Join(debug.SetCrashOutput(nil, debug.CrashOptions{}), l.file.Close())
}
