// Package version tells which source a binary was built from.
package version

import (
	"cmp"
	"regexp"
	"runtime/debug"
)

// Unknown is the version of a build that was told nothing about its source.
const Unknown = "unknown"

// The Makefile sets these, because the go command records nothing in a linked
// git worktree or under GOFLAGS=-buildvcs=false.
var stampedVersion, stampedCommit string

// pseudoVersion is how the go command names a commit that has no tag.
var pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})(\+dirty)?$`)

// Get returns the module's version, in Go's notation, and its commit. The commit
// is empty after "go install" of a tagged version, since only the tag is recorded.
func Get() (version, commit string) {
	if stampedVersion != "" {
		return stampedVersion, stampedCommit
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return Unknown, ""
	}
	return fromBuildInfo(info)
}

func fromBuildInfo(info *debug.BuildInfo) (version, commit string) {
	if info.Main.Version != "(devel)" {
		version = info.Main.Version
	}
	if match := pseudoVersion.FindStringSubmatch(version); match != nil {
		commit = match[1]
	}
	for _, s := range info.Settings {
		if s.Key == "vcs.revision" {
			commit = s.Value
		}
	}
	return cmp.Or(version, Unknown), commit
}
