package connect

import (
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/chap"
)

// span is the bytes of an argument from start up to end, and the text around
// them that marks them as a secret.
type span struct {
	start, end    int
	before, after string
}

// secretSpans finds whatever could be a secret in arg. It errs towards too much,
// because arg may be a malformed URL.
func secretSpans(arg string) []span {
	var spans []span
	if before, secret, _ := strings.Cut(arg, "password="); secret != "" {
		spans = append(spans, span{len(before) + len("password="), len(arg), "password=", ""})
	}
	from := 0
	if i := strings.Index(arg, "://"); i >= 0 {
		from = i + len("://")
	}
	if at := strings.LastIndexByte(arg, '@'); at >= from {
		if i := strings.IndexAny(arg[from:at], "%:"); i >= 0 {
			spans = append(spans, span{from + i + 1, at, arg[from+i : from+i+1], "@"})
		}
	}
	return spans
}

// Redact masks in message whatever could be a secret in one of args. A URL in
// the wrong place on a command line is quoted by code that does not know it for one.
func Redact(message string, args []string) string {
	for _, arg := range args {
		for _, s := range secretSpans(arg) {
			secret := arg[s.start:s.end]
			quoted := strconv.Quote(secret)
			for _, form := range []string{secret, quoted[1 : len(quoted)-1]} {
				message = strings.ReplaceAll(message, s.before+form+s.after, s.before+chap.Mask+s.after)
			}
		}
	}
	return message
}

// Blot overwrites whatever could be a secret in a command-line argument.
func Blot(arg []byte) {
	for _, s := range secretSpans(string(arg)) {
		copy(arg[s.start:s.end], strings.Repeat("*", s.end-s.start))
	}
}
