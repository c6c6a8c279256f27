package targetconfig

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/iserctl/iserctl/internal/base/textfile"
)

const lunTable = "lun"

// Text that is pasted from a web page has no-break spaces. Within quotes they stay.
var (
	beforeText   = regexp.MustCompile(`^[^"']*`)
	noBreakSpace = strings.NewReplacer("\u00a0", " ")
)

// table is the top of a file, or one of its LUNs.
type table struct {
	Source
	values map[string]any
}

// parse returns tables that have only known keys. Its errors quote no value and no
// line, since the file may be one of secrets that was named by mistake.
func parse(file string, content []byte) (top *table, luns []*table, err error) {
	lines := textfile.Lines(content)
	o := outline{file: file, topKeys: new(Settings).keys(), lunKeys: new(LUN).keys()}
	offset := 0
	for i, line := range lines {
		lines[i] = beforeText.ReplaceAllStringFunc(line, noBreakSpace.Replace)
		o.starts, offset = append(o.starts, offset), offset+len(lines[i])+1
	}
	text := []byte(strings.Join(lines, "\n"))
	// The outline comes first, because the time to decode grows with the square of the number of keys.
	if err := o.read(text); err != nil {
		return nil, nil, err
	}
	if err := toml.Unmarshal(text, &o.top.values); err != nil {
		line := 1
		if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = bad.Position()
		}
		return nil, nil, o.errorf(line, syntaxAdvice)
	}
	if !o.top.Has("version") {
		return nil, nil, o.errorf(1, "the version is missing; begin the file with version = %d", version)
	}
	list, _ := o.top.values[lunTable].([]any)
	for i := range min(len(list), len(o.luns)) {
		o.luns[i].values, _ = list[i].(map[string]any)
	}
	return o.top, o.luns, nil
}

const syntaxAdvice = `this is not TOML; want key = value or [[lun]], in UTF-8 and with plain spaces; ` +
	`text and sizes go in straight "quotes", and numbers, true and false do not`

// outline finds the tables of a file and the line of each key, which the decoder does not tell.
type outline struct {
	file             string
	starts           []int // the offset of each line
	topKeys, lunKeys keys
	top              *table
	luns             []*table
}

func (o *outline) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", o.file, line, fmt.Sprintf(format, args...))
}

func (o *outline) newTable(line int) *table {
	return &table{Source: Source{file: o.file, line: line, lines: map[string]int{}, flags: map[string]bool{}}}
}

func (o *outline) lineOf(r unstable.Range) int {
	next, _ := slices.BinarySearch(o.starts, int(r.Offset)+1)
	return next
}

// keyOf returns the name of a key or a table, and its line.
func (o *outline) keyOf(node *unstable.Node) (name string, line int) {
	var parts []string
	for it := node.Key(); it.Next(); {
		parts, line = append(parts, string(it.Node().Data)), o.lineOf(it.Node().Raw)
	}
	return strings.Join(parts, "."), line
}

func (o *outline) read(text []byte) (first error) {
	var p unstable.Parser
	o.top = o.newTable(1)
	current := o.top
	for p.Reset(text); p.NextExpression(); {
		node := p.Expression()
		name, line := o.keyOf(node)
		// Another version is the cause of whatever else looks wrong.
		if name == "version" && node.Kind == unstable.KeyValue && current == o.top {
			if err := o.checkVersion(node.Value(), line); err != nil {
				return err
			}
		}
		switch {
		case first != nil:
		case node.Kind == unstable.ArrayTable && name == lunTable:
			current, first = o.addLUN(line)
		case node.Kind != unstable.KeyValue:
			first = o.errorf(line, "unknown table %.40q; each LUN begins with [[%s]], and the other keys come before the first", name, lunTable)
		case name == lunTable && current == o.top:
			first = o.addInlineLUNs(node.Value(), line)
		default:
			first = o.addKey(current, node)
		}
	}
	if bad, ok := errors.AsType[*unstable.ParserError](p.Error()); ok && first == nil {
		return o.errorf(o.lineOf(p.Range(bad.Highlight)), syntaxAdvice)
	}
	return first
}

func (o *outline) checkVersion(value *unstable.Node, line int) error {
	switch n, _ := strconv.ParseInt(string(value.Data), 0, 64); {
	case value.Kind == unstable.Integer && n > version:
		return o.errorf(line, "the version is %d, and this iserctl reads up to %d; upgrade it", n, version)
	case value.Kind != unstable.Integer || n != version:
		return o.errorf(line, "version must be %d, without quotes", version)
	}
	return nil
}

func (o *outline) addLUN(line int) (*table, error) {
	if len(o.luns) == MaxLUNs {
		return nil, o.errorf(line, "a target has at most %d LUNs; serve the others from a second one", MaxLUNs)
	}
	t := o.newTable(line)
	o.luns = append(o.luns, t)
	return t, nil
}

// addInlineLUNs takes lun = [{...}, {...}], which is how some programs write [[lun]].
func (o *outline) addInlineLUNs(list *unstable.Node, line int) error {
	wrong := o.errorf(line, "each LUN is a table that begins with [[%s]]", lunTable)
	if list.Kind != unstable.Array {
		return wrong
	}
	for items := list.Children(); items.Next(); {
		if items.Node().Kind != unstable.InlineTable {
			return wrong
		}
		t, err := o.addLUN(max(line, o.lineOf(items.Node().Raw)))
		for pairs := items.Node().Children(); err == nil && pairs.Next(); {
			err = o.addKey(t, pairs.Node())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *outline) addKey(t *table, pair *unstable.Node) error {
	own, other, misplaced := o.topKeys, o.lunKeys, "belongs to a LUN; put it below a [[lun]] line"
	if t != o.top {
		own, other, misplaced = other, own, "is about the whole target; put it above the first [[lun]]"
	}
	key, line := o.keyOf(pair)
	switch similar := keyOf(strings.ToLower(key)); {
	case t.Has(key):
		return o.errorf(line, "%s is on line %d already; give it once, and begin each LUN with [[lun]]", key, t.lines[key])
	case own[key] == nil && own[similar] != nil:
		return o.errorf(line, "unknown key %.40q; write %s", key, similar)
	case own[key] == nil && other[key] != nil:
		return o.errorf(line, "%s %s", key, misplaced)
	case own[key] == nil:
		return o.errorf(line, "unknown key %.40q; want one of %s", key, strings.Join(slices.Sorted(maps.Keys(own)), ", "))
	case isNested(pair.Value()):
		return o.errorf(line, "%s cannot hold a table or a list of lists", key)
	}
	t.lines[key] = line
	return nil
}

func isNested(value *unstable.Node) bool {
	for items := value.Children(); items.Next(); {
		if kind := items.Node().Kind; kind == unstable.Array || kind == unstable.InlineTable {
			return true
		}
	}
	return value.Kind == unstable.InlineTable
}
