package option

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/iserctl/iserctl/internal/connect"
)

// Settings is how an attachment was asked for, as its runtime record keeps it. It holds
// no secret. An option at zero has no key, as in the records from before it existed.
type Settings map[string]json.RawMessage

// Setting returns the value for the option's JSON key.
func (o *Option) Setting(l *Login) any {
	if o.setting != nil {
		return o.setting(l)
	}
	value := o.In(l)
	if o.zeroIs != nil && value.Interface() == o.zeroIs {
		value = reflect.Zero(value.Type())
	}
	return value.Interface()
}

// Settings returns those of l.
func (l *Login) Settings() Settings {
	s := Settings{}
	for _, o := range Where(func(o *Option) bool { return o.JSON != "" }) {
		if value := o.Setting(l); !reflect.ValueOf(value).IsZero() {
			s[o.JSON], _ = json.Marshal(value) // it is text or a number
		}
	}
	if len(s) == 0 {
		return nil
	}
	return s
}

// Text returns the setting with that key, if it is a string.
func (s Settings) Text(key string) (text string) {
	_ = json.Unmarshal(s[key], &text) // a missing one is empty
	return text
}

// Attached is what a runtime record says of its options. Those beside Settings have
// keys of their own there.
type Attached struct {
	Settings
	Frontend, Path                      string
	ReadOnly                            bool
	PI, Provider, InitiatorName, Serial string
}

// Differences returns the options in which an attachment is not what l asks for.
func (l *Login) Differences(a Attached) Options {
	asked := l.Settings()
	return Where(func(o *Option) bool {
		if o.same != nil {
			return !o.same(l, a)
		}
		return !equal(asked[o.JSON], a.Settings[o.JSON])
	})
}

// Differences returns the options in which s and other differ.
func (s Settings) Differences(other Settings) Options {
	return Where(func(o *Option) bool { return !equal(s[o.JSON], other[o.JSON]) })
}

// equal does not mind that a record's file is indented.
func equal(a, b json.RawMessage) bool {
	var x, y bytes.Buffer
	_, _ = json.Compact(&x, a), json.Compact(&y, b) // a missing one stays empty
	return bytes.Equal(x.Bytes(), y.Bytes())
}

// Options is some rows of Table. It prints as their names.
type Options []*Option

// Where returns the rows of Table for which holds is true.
func Where(holds func(*Option) bool) (rows Options) {
	for i := range Table {
		if holds(&Table[i]) {
			rows = append(rows, &Table[i])
		}
	}
	return rows
}

// Names returns what messages call the options.
func (rows Options) Names() (names []string) {
	for _, o := range rows {
		names = append(names, o.Name())
	}
	return names
}

func (rows Options) String() string { return strings.Join(rows.Names(), ", ") }

// HasName reports whether l asks for the initiator name that an attachment has.
func (l *Login) HasName(name string) bool {
	return strings.EqualFold(l.InitiatorName, name) || l.MadeUpName && connect.IsMadeUpName(name)
}

func always(*Login, Attached) bool { return true }
