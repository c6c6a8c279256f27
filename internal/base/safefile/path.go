package safefile

import "path/filepath"

// SamePath reports whether two absolute paths name one file, which need not exist any more.
func SamePath(a, b string) bool { return RealPath(a) == RealPath(b) }

// RealPath follows the links in an absolute path, as far as it exists.
func RealPath(path string) string {
	if whole, err := filepath.EvalSymlinks(path); err == nil {
		return whole
	}
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		return filepath.Join(dir, filepath.Base(path))
	}
	return path
}
