// Package wrap fits text to a terminal. It never breaks a word, so that a path or a URL can be copied.
package wrap

import (
	"strings"
	"unicode/utf8"
)

// Text returns text in lines of width columns, each with its newline. The first begins with
// lead and the others with indent spaces, or with fewer if only that makes a long word fit.
func Text(lead, text string, indent, width int) string {
	return strings.Join(fill(lead, strings.Fields(text), indent, width), "\n") + "\n"
}

// Command is Text for a shell command, which means the same afterwards. Its first line has indent too.
func Command(command string, indent, width int) string {
	const continued = ` \`
	lead := strings.Repeat(" ", indent)
	if columns(lead+command) <= width {
		return lead + command + "\n"
	}
	return strings.Join(fill(lead, shellWords(command), indent+2, width-len(continued)), continued+"\n") + "\n"
}

func fill(lead string, words []string, indent, width int) (lines []string) {
	line, gap := lead, ""
	for _, word := range words {
		if columns(line+gap+word) > width {
			if line = strings.TrimRight(line, " "); line != "" {
				lines = append(lines, line)
			}
			line, gap = strings.Repeat(" ", max(min(indent, width-columns(word)), 0)), ""
		}
		line, gap = line+gap+word, " "
	}
	return append(lines, strings.TrimRight(line, " "))
}

// columns does not count the escape sequences that set a colour.
func columns(text string) int {
	before, rest, coloured := strings.Cut(text, "\x1b[")
	if _, after, _ := strings.Cut(rest, "m"); coloured {
		return utf8.RuneCountInString(before) + columns(after)
	}
	return utf8.RuneCountInString(text)
}

// shellWords splits a command at the spaces that are not quoted.
func shellWords(command string) (words []string) {
	var quote byte
	start := 0
	for i := 0; i < len(command); i++ {
		switch c := command[i]; {
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '\'' || c == '"':
			quote = c
		case c == ' ':
			words, start = append(words, command[start:i]), i+1
		}
	}
	return append(words, command[start:])
}
