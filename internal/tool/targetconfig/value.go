package targetconfig

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/pi"
)

// keys has a place for each key of a table.
type keys map[string]value

// value is a kind of value, and the place for one. The names of its types are in the baseline of promises.
type value interface {
	// set takes what TOML has decoded, in a file in dir. If that does not fit, it says what would.
	set(v any, dir string) (want string)
}

type (
	text      struct{ to *string }
	path      struct{ to *string }
	toggle    struct{ to *bool }
	byteCount struct{ to *size.Bytes }
	blockSize struct{ to *int }
	piType    struct{ to **pi.Type }
	names     struct{ to *[]string }
	number    struct {
		to          *int
		least, most int64
	}
)

func (t text) set(v any, _ string) string {
	s, _ := v.(string)
	if s == "" || strings.ContainsFunc(s, unicode.IsControl) {
		return "one line of text in quotes, and not empty"
	}
	*t.to = s
	return ""
}

func (p path) set(v any, dir string) string {
	if want := text(p).set(v, dir); want != "" {
		return want
	}
	switch s := *p.to; {
	case s != strings.TrimSpace(s):
		return "a path that neither begins nor ends with a space"
	case strings.HasPrefix(s, "~"), strings.HasPrefix(s, "$"):
		return "a path in full, since ~ and variables are not expanded"
	case filepath.IsAbs(s):
		dir = ""
	}
	*p.to = filepath.Join(dir, *p.to)
	return ""
}

func (t toggle) set(v any, _ string) string {
	var ok bool
	if *t.to, ok = v.(bool); !ok {
		return "true or false, without quotes"
	}
	return ""
}

func (n number) set(v any, _ string) string {
	i, ok := v.(int64)
	if !ok || i < n.least || i > n.most {
		return fmt.Sprintf("a number from %d to %d, without quotes", n.least, n.most)
	}
	*n.to = int(i)
	return ""
}

func (b byteCount) set(v any, _ string) string {
	const want = `a size above 0, such as "512MiB" or "1.5TiB" in quotes, or a number of bytes`
	switch v := v.(type) {
	case int64:
		*b.to = size.Bytes(v)
	case string:
		if b.to.Set(strings.Join(strings.Fields(v), " ")) != nil { // the space may be a no-break one
			return want
		}
	}
	if *b.to <= 0 {
		return want
	}
	return ""
}

func (b blockSize) set(v any, _ string) string {
	i, _ := v.(int64)
	if i != 512 && i != 4096 {
		return "512 or 4096, without quotes"
	}
	*b.to = int(i)
	return ""
}

func (p piType) set(v any, dir string) string {
	var n int
	want := number{&n, int64(pi.None), int64(pi.Type3)}.set(v, dir)
	*p.to = new(pi.Type(n))
	return want
}

func (n names) set(v any, dir string) string {
	const want = `a list of names in quotes, such as ["alice", "bob"]`
	list, ok := v.([]any)
	if !ok {
		return want
	}
	*n.to = make([]string, len(list))
	for i, item := range list {
		if (text{&(*n.to)[i]}).set(item, dir) != "" {
			return want
		}
	}
	return ""
}
