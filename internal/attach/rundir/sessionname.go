package rundir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/connect"
)

// A session file's name tells which logins it may concern, so that none has to read them all.
// It is made of hashes: of the URL's target and LUN, of the attachment, and then short ones,
// the tags, of the volume's identity and of each other target and LUN among the paths.

const tagLen = 8

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// lunHash is the same on whatever portal.
func lunHash(u connect.URL) string {
	return shortHash(fmt.Sprintf("%s/%d", strings.ToLower(u.Target), u.LUN))
}

func tagsOf(paths []connect.URL, identity string) (tags []string) {
	if identity != "" {
		tags = append(tags, shortHash(identity)[:tagLen])
	}
	for _, p := range paths {
		if tag := lunHash(p)[:tagLen]; !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}

func (files Files) sessionsStem(u connect.URL) string {
	return lunHash(u) + "-" + shortHash(string(files)) + "."
}

func (f SessionFile) name(u connect.URL) string {
	o := connect.Options{URL: u, Portals: f.Portals}
	tags := slices.DeleteFunc(tagsOf(o.Paths(), f.Identity), func(tag string) bool { return tag == lunHash(u)[:tagLen] })
	return f.Files.sessionsStem(u) + strings.Join(append(tags, "sessions"), ".")
}

// OwnsSessionFile reports whether the attachment of the LUN at u has written the one at path.
func (files Files) OwnsSessionFile(u connect.URL, path string) bool {
	return strings.HasPrefix(filepath.Base(path), files.sessionsStem(u))
}

// ReadSessionFiles returns, by their paths, those for the target and LUN of one of urls,
// and unless identity is empty those for a volume that has it.
func (files Files) ReadSessionFiles(urls []connect.URL, identity string) map[string][]byte {
	texts, tags := map[string][]byte{}, tagsOf(urls, identity)
	for _, dir := range files.SessionDirs() {
		for _, name := range namesIn(dir) {
			tagged := func(tag string) bool { return strings.HasPrefix(name, tag) || strings.Contains(name, "."+tag+".") }
			// Older versions wrote no tags, so only the content tells which volume their files are for.
			named, untagged := slices.ContainsFunc(tags, tagged), identity != "" && strings.Count(name, ".") == 1
			if !strings.HasSuffix(name, ".sessions") || !named && !untagged {
				continue
			}
			path := filepath.Join(dir, name)
			if text, err := os.ReadFile(path); named && !errors.Is(err, fs.ErrNotExist) || untagged && identityIn(text) == identity {
				texts[path] = text
			}
		}
	}
	return texts
}

func identityIn(text []byte) string {
	f, _, _ := ParseSessions(text) // the caller of ReadSessionFiles judges the rest
	return f.Identity
}
