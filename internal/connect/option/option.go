package option

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
)

// Option is a row of Table.
type Option struct {
	// Field names a field of Login: a string, []string, bool, int, time.Duration or size.Bytes.
	// Without one the option is part of the URL, and name is what messages call it.
	Field string
	name  string

	Flag, Usage string
	// Shared gives the flag to every command that logs in. Its Field is in connect.Options.
	Shared bool
	// TOML is its key in a saved attachment. Without one it is not saved.
	TOML string
	// IsPath says that a saved attachment must have it as an absolute path.
	IsPath bool

	// Default is its value if it is not given, of the field's type.
	Default any
	// zeroIs is the value that the code uses for a zero. With no Default the field stays
	// zero, so that a saved attachment goes on following the program's choice.
	zeroIs any
	// Off, if not zero, is the duration that the word "off" stands for.
	Off time.Duration

	// The range is min and max, of the field's type, or what check allows, or else choices.
	// Zero and the empty string always pass, since they stand for the default.
	min, max   any
	beyond     string // advice for a value outside them
	choices    []string
	check      func(l *Login, name string) error
	mayBeEmpty bool // as a flag

	// JSON is its key among the settings in a runtime record. A later login is compared with that.
	JSON string
	// setting returns the value for that key, if that is not the field's.
	setting func(*Login) any
	// same compares an option that has no such key.
	same func(*Login, Attached) bool
	// Takeover says whether a saved attachment may take its disk over with another value.
	Takeover Takeover
}

// Takeover is a rule for the change of an option while its disk is in use.
type Takeover uint8

// The rules. The default is the safe one.
const (
	MustStay   Takeover = iota
	OnceFenced          // it names the sessions, and the same sessions are the surest fence
	MayChange
)

// ByFlag returns the row that has that flag, which must exist.
func ByFlag(flag string) *Option {
	return &Table[slices.IndexFunc(Table, func(o Option) bool { return o.Flag == flag })]
}

// Name returns what messages call the option.
func (o *Option) Name() string { return cmp.Or(o.name, "--"+o.Flag) }

// In returns the option's field in a *Login, or if it is Shared in a *connect.Options.
func (o *Option) In(options any) reflect.Value {
	return reflect.ValueOf(options).Elem().FieldByName(o.Field)
}

// HasZero reports whether zero is a value of its own, which does not stand for the default.
func (o *Option) HasZero() bool { return o.min != nil && reflect.ValueOf(o.min).IsZero() }

// Defaults returns a Login with no option given.
func Defaults() (l Login) {
	for _, o := range Where(func(o *Option) bool { return o.Default != nil }) {
		o.In(&l).Set(reflect.ValueOf(o.Default))
	}
	return l
}

// FillDefaults replaces each zero that stands for an option's Default.
func (l *Login) FillDefaults() {
	for _, o := range Where(func(o *Option) bool { return o.Default != nil && !o.HasZero() && o.In(l).IsZero() }) {
		o.In(l).Set(reflect.ValueOf(o.Default))
	}
}

// maxText is the length of the longest path, and keeps messages that quote a value short.
const maxText = 4096

// Check refuses a value outside the option's range. The error begins with name.
func (o *Option) Check(l *Login, name string) error {
	if o.Field == "" || o.In(l).IsZero() || o.In(l).Interface() == any(o.Off) {
		return nil
	}
	var err error
	switch value := o.In(l); {
	case value.Kind() == reflect.String && value.Len() > maxText:
		err = fmt.Errorf("%s is longer than %d bytes", name, maxText)
	case o.check != nil:
		err = o.check(l, name)
	case o.choices != nil && !slices.Contains(o.choices, value.String()):
		err = notAmong(name, value.String(), o.choices...)
	case o.min != nil && (value.Int() < reflect.ValueOf(o.min).Int() || o.max != nil && value.Int() > reflect.ValueOf(o.max).Int()):
		err = fmt.Errorf("%s %s", name, strings.TrimSuffix(o.limits()+"; "+o.beyond, "; "))
	}
	return exit.With(exit.BadArgument, err)
}

// CheckGiven refuses a flag whose value would stand for the default. That is a
// script's unset variable, or a zero that was meant to turn a limit off.
func (o *Option) CheckGiven(options any) error {
	switch value := o.In(options); {
	case !value.IsZero() || value.Kind() == reflect.Bool || o.HasZero() || o.mayBeEmpty:
		return nil
	case o.Off != 0:
		return fmt.Errorf("%s cannot be turned off with 0; write %s, or a time, which %s", o.Name(), off, o.limits())
	case value.Type() == reflect.TypeFor[time.Duration]() && o.min != nil:
		return fmt.Errorf("%s cannot be turned off; it %s", o.Name(), o.limits())
	case o.min != nil:
		return fmt.Errorf("%s is 0, and %s", o.Name(), o.limits())
	case o.choices != nil:
		return notAmong(o.Name(), "", o.choices...)
	case value.Kind() == reflect.String:
		return fmt.Errorf("%s is empty", o.Name())
	}
	return nil
}

func (o *Option) limits() string {
	top, isTime := o.max.(time.Duration)
	switch {
	case o.max == nil && o.HasZero():
		return "cannot be negative"
	case o.max == nil:
		return fmt.Sprintf("must be at least %v", o.min)
	case isTime && top%time.Hour == 0:
		return fmt.Sprintf("must be from %v to %gh", o.min, top.Hours())
	}
	return fmt.Sprintf("must be from %v to %v", o.min, o.max)
}

// notAmong quotes a flag's value, but not one from a file, where it may be a misplaced secret.
func notAmong(name, value string, choices ...string) error {
	if strings.HasPrefix(name, "--") {
		name = fmt.Sprintf("%s %q", name, value)
	}
	last := len(choices) - 1
	return fmt.Errorf("%s: want %s or %s", name, strings.Join(choices[:last], ", "), choices[last])
}
