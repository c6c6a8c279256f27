//go:build cgo

package ibv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const realHeaders = `#include <infiniband/verbs.h>
#include <infiniband/mlx5dv.h>
#include <rdma/rdma_cma.h>
`

// compile builds a C program and returns its path, or the compiler's complaint.
func compile(t *testing.T, source string) (string, error) {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	gcc := exec.Command("gcc", "-I.", "-xc", "-", "-o", program)
	gcc.Stdin = strings.NewReader(source)
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return program, nil
}

func needRealHeaders(t *testing.T) {
	t.Helper()
	if _, err := compile(t, realHeaders+"int main(void) {}"); err != nil {
		t.Skipf("needs gcc, libibverbs-dev and librdmacm-dev: %v", err)
	}
}

// measure returns the values of C expressions.
func measure(t *testing.T, headers string, expressions []string) []string {
	t.Helper()
	var source strings.Builder
	source.WriteString(headers + "#include <stdio.h>\nint main(void) {\n")
	for _, e := range expressions {
		fmt.Fprintf(&source, "printf(\"%%ld\\n\", (long)(%s));\n", e)
	}
	program, err := compile(t, source.String()+"}")
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(program).Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))
}

var (
	constantLine = regexp.MustCompile(`^\t([A-Z]\w+) = `)
	structLine   = regexp.MustCompile(`^(struct \w+) \{`)
	fieldLine    = regexp.MustCompile(`^\t[\w *]+?(?:\(\*(\w+)\)\(.*\)|(\w+)(?:\[\d+\])?);(?: // is (\S+))?`)
)

// claims returns all that abi.h says, as expressions in its terms and in rdma-core's.
func claims(t *testing.T) (ours, theirs []string) {
	t.Helper()
	header, err := os.ReadFile("abi.h")
	if err != nil {
		t.Fatal(err)
	}
	add := func(our, their string) { ours, theirs = append(ours, our), append(theirs, their) }
	inside := ""
	for line := range strings.Lines(string(header)) {
		constant, opening, field := constantLine.FindStringSubmatch(line), structLine.FindStringSubmatch(line), fieldLine.FindStringSubmatch(line)
		switch {
		case constant != nil:
			add(constant[1], constant[1])
		case opening != nil:
			inside = opening[1]
		case field != nil:
			name := field[1] + field[2]
			for _, form := range []string{"offsetof(%s, %s)", "sizeof(((%s *)0)->%s)"} {
				if name[0] != '_' {
					add(fmt.Sprintf(form, inside, name), fmt.Sprintf(form, inside, cmp.Or(field[3], name)))
				}
			}
		case strings.HasPrefix(line, "\t// and more"):
			inside = ""
		case line == "};\n" && inside != "":
			add("sizeof("+inside+")", "sizeof("+inside+")")
		case line[0] == '\t':
			t.Errorf("abi.h has a line of no known form: %q", line)
		}
	}
	return ours, theirs
}

func TestDeclarationsMatchTheRealHeaders(t *testing.T) {
	needRealHeaders(t)
	ours, theirs := claims(t)
	got, want := measure(t, "#include \"abi.h\"\n", ours), measure(t, realHeaders, theirs)
	if len(got) < 300 {
		t.Errorf("only %d claims were found in abi.h", len(got))
	}
	for i := range ours {
		if got[i] != want[i] {
			t.Errorf("%s is %s, but %s in rdma-core", ours[i], got[i], want[i])
		}
	}
}

func TestFunctionTypesMatchTheRealHeaders(t *testing.T) {
	needRealHeaders(t)
	_, err := compile(t, realHeaders+`#include "symbols.h"
#define SAME(result, name, parameters, arguments) \
	_Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
VERBS_SYMBOLS(SAME) CM_SYMBOLS(SAME) MLX5_SYMBOLS(SAME)
int main(void) {}`)
	if err != nil {
		t.Error(err)
	}
}
