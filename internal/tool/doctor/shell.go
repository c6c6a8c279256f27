package doctor

import (
	"path/filepath"

	"github.com/iserctl/iserctl/internal/base/shell"
)

// sudo returns a command that needs root, for the shell that started us.
func (m *machine) sudo(words ...string) string {
	if m.uid == 0 && !m.viaSudo {
		return shell.Command(words...)
	}
	return "sudo " + shell.Command(words...)
}

// asUs returns a command that runs as the user that we run as.
func (m *machine) asUs(words ...string) string {
	if m.viaSudo {
		return m.sudo(words...)
	}
	return shell.Command(words...)
}

func (m *machine) iserctl(args ...string) string {
	return m.asUs(append([]string{m.program}, args...)...)
}

func (m *machine) edit(path string) string {
	if !filepath.IsAbs(path) { // it could pass for an option
		path = "./" + path
	}
	if m.viaSudo {
		return shell.Command("sudoedit", path)
	}
	return "${EDITOR:-vi} " + shell.Word(path)
}
