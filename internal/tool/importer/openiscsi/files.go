// Package openiscsi reads the node records of open-iscsi, and says what each
// means in iserctl's terms. It never writes to them. docs/open-iscsi.md lists the keys.
package openiscsi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/textfile"
)

// maxEntries bounds a walk through a folder that was named by mistake.
const maxEntries = 20000

// DefaultDirs returns where Debian and where other systems keep the records.
func DefaultDirs() []string { return []string{"/etc/iscsi/nodes", "/var/lib/iscsi/nodes"} }

// Read returns the records in some files and folders, or with none in DefaultDirs,
// and what is wrong with the other files.
func Read(paths ...string) (nodes []Node, problems []error) {
	if len(paths) == 0 {
		for _, dir := range DefaultDirs() {
			if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
				paths = append(paths, dir)
			}
		}
	}
	seen := map[string]bool{} // one folder can be a link to the other
	for _, path := range paths {
		files, unread := find(path)
		problems = append(problems, unread...)
		for _, file := range files {
			if whole, err := filepath.EvalSymlinks(file); err == nil {
				if seen[whole] {
					continue
				}
				seen[whole] = true
			}
			if n, err := load(file); err == nil {
				nodes = append(nodes, n)
			} else {
				problems = append(problems, err)
			}
		}
	}
	return nodes, problems
}

// find returns the files below path. They are at two depths, for the two layouts,
// and deeper if a target's name has a slash.
func find(path string) (files []string, problems []error) {
	if info, err := os.Stat(path); err != nil {
		return nil, []error{fileError(err)}
	} else if !info.IsDir() {
		return []string{path}, nil
	}
	if nodes := filepath.Join(path, "nodes"); isDir(nodes) { // path is like /etc/iscsi
		path = nodes
	}
	entries := 0
	// The slash makes the walk enter a folder that is named by a link.
	err := filepath.WalkDir(path+"/", func(file string, d fs.DirEntry, err error) error {
		switch entries++; {
		case entries > maxEntries:
			return exit.Errorf(exit.BadArgument, "%s holds more than %d files and folders; name the folder of the node records, or some targets in it", path, maxEntries)
		case err != nil:
			problems = append(problems, fileError(err))
		case strings.HasPrefix(d.Name(), "."), strings.HasSuffix(d.Name(), "~"): // an editor's file
		case d.Type() == fs.ModeSymlink && isDir(file):
			problems = append(problems, exit.Errorf(exit.BadArgument, "%s is a link to a folder; name it by itself to import it", file))
		case d.Type().IsRegular(), d.Type() == fs.ModeSymlink:
			files = append(files, file)
		}
		return nil
	})
	if err != nil {
		return nil, []error{err}
	}
	return files, problems
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func load(path string) (Node, error) {
	content, _, err := textfile.Read(path)
	if err != nil {
		return Node{}, fileError(err)
	}
	n, err := decode(path, content)
	return n, exit.With(exit.BadArgument, err)
}

func fileError(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; the records hold secrets, so run this with sudo", err)
	}
	return exit.With(exit.BadArgument, err)
}
