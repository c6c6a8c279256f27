package peer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A Node is a folder of LIO's configuration. What a test adds to it is removed in reverse order.
type Node struct {
	t    testing.TB
	path string
}

// lioRoot loads LIO with the given modules and returns the top of its configuration.
func lioRoot(t testing.TB, modules ...string) Node {
	t.Helper()
	loadModules(t, append(modules, "target_core_mod")...)
	root := Node{t, "/sys/kernel/config/target"}
	if _, err := os.Stat(root.path); err != nil {
		root.check(unix.Mount("configfs", filepath.Dir(root.path), "configfs", 0, ""))
	}
	return root
}

func loadModules(t testing.TB, modules ...string) {
	t.Helper()
	labValue(t, "LAB")
	harness.Tool(t, "modprobe", append([]string{"-a"}, modules...)...)
}

// Make creates the object at a path below n.
func (n Node) Make(path string) Node {
	n.t.Helper()
	child := Node{n.t, filepath.Join(n.path, path)}
	n.check(os.MkdirAll(child.path, 0o755))
	n.t.Cleanup(child.remove)
	return child
}

// Set writes an attribute, such as "attrib/authentication" or "auth/userid".
func (n Node) Set(attribute, value string) {
	n.t.Helper()
	n.check(os.WriteFile(filepath.Join(n.path, attribute), []byte(value), 0))
}

// Get reads an attribute.
func (n Node) Get(attribute string) string {
	n.t.Helper()
	value, err := os.ReadFile(filepath.Join(n.path, attribute))
	n.check(err)
	return strings.TrimSpace(string(value))
}

// link makes a LUN's folder point at its store.
func (n Node) link(store Node) {
	n.t.Helper()
	link := Node{n.t, filepath.Join(n.path, "store")}
	n.check(os.Symlink(store.path, link.path))
	n.t.Cleanup(link.remove)
}

func (n Node) remove() {
	if err := os.Remove(n.path); err != nil {
		n.t.Error(err)
	}
}

func (n Node) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}
