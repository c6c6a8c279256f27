// Package safefile handles files that a crash or another process may get at.
package safefile

import "os"

// StillNamed is false if f was removed or replaced after it was opened.
func StillNamed(f *os.File) bool {
	opened, err1 := f.Stat()
	named, err2 := os.Lstat(f.Name())
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}
