package harness

import (
	"os"
	"strings"
)

// CHAPAlgorithms lists the values of a URL's auth option.
var CHAPAlgorithms = []string{"md5", "sha1", "sha-256", "sha3-256"}

// SecretFile writes these lines to a file that only its owner can read, and returns its path.
func (r *Rig) SecretFile(lines ...string) string {
	r.t.Helper()
	path := r.Path("secrets")
	check(r.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	return path
}

// Refused runs iserctl, which must exit with that code and say those words on standard error.
func (r *Rig) Refused(code int, words string, args ...string) Result {
	r.t.Helper()
	result := r.Run(args...)
	if result.Code != code || !strings.Contains(result.Stderr, words) {
		r.t.Errorf("iserctl %v exited %d, want %d and %q: %s", args, result.Code, code, words, result.Stderr)
	}
	return result
}
