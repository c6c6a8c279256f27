package saved

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/base/textfile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
)

// version rises when an older reader would misunderstand a file. A new key
// does not need that, since a reader refuses a key that it does not know.
const version = 1

const (
	automatic, manual = "automatic", "manual"
	header            = "# A saved attachment. Its keys are the flags of \"iserctl login\".\n"
)

// fixed has the keys that are not in the option table. Keys may be added, but never change their meaning.
type fixed struct {
	Version int     `toml:"version"`
	URL     string  `toml:"url"`
	Startup string  `toml:"startup"`
	CHAP    secrets `toml:"chap,omitempty"`
	// PortalCHAP has the credentials that further paths have of their own, by the element of portals.
	PortalCHAP map[string]secrets `toml:"portal_chap,omitempty"`
	Volume     volume             `toml:"volume,omitempty"`
}

type secrets struct {
	User         string `toml:"user,omitempty"`
	Secret       string `toml:"secret,omitempty"`
	TargetUser   string `toml:"target_user,omitempty"`
	TargetSecret string `toml:"target_secret,omitempty"`
	// Escaped says that those are percent-encoded, since TOML cannot hold bytes that are not UTF-8.
	Escaped bool `toml:"escaped,omitempty"`
}

func storedSecrets(ours, theirs chap.Credentials) secrets {
	s := secrets{User: ours.User, Secret: ours.Secret.Reveal(), TargetUser: theirs.User, TargetSecret: theirs.Secret.Reveal()}
	if s.Escaped = !utf8.ValidString(fmt.Sprint(s)); s.Escaped {
		for _, text := range s.texts() {
			*text = url.PathEscape(*text)
		}
	}
	return s
}

func (s *secrets) texts() []*string {
	return []*string{&s.User, &s.Secret, &s.TargetUser, &s.TargetSecret}
}

func (s secrets) credentials() connect.Secrets {
	for _, text := range s.texts() {
		if plain, err := url.PathUnescape(*text); s.Escaped && err == nil { // a stray % stands for itself
			*text = plain
		}
	}
	return connect.Secrets{
		CHAP:       chap.Credentials{User: s.User, Secret: chap.NewSecret(s.Secret)},
		TargetCHAP: chap.Credentials{User: s.TargetUser, Secret: chap.NewSecret(s.TargetSecret)},
	}
}

type volume struct {
	Identity string  `toml:"identity,omitempty"`
	Serial   string  `toml:"serial,omitempty"`
	PIType   pi.Type `toml:"pi_type,omitempty"`
}

// keys are the rows of the option table that a file has.
var keys = option.Where(func(o *option.Option) bool { return o.TOML != "" })

// newFile returns an empty file: a struct that embeds fixed, and has a field for
// each of keys. Sizes are text in it, and times are text or a number.
func newFile() (file reflect.Value, f *fixed) {
	fields := []reflect.StructField{{Name: "Fixed", Type: reflect.TypeFor[fixed](), Anonymous: true}}
	for _, o := range keys {
		stored := o.In(new(option.Login)).Type()
		if stored == reflect.TypeFor[time.Duration]() {
			stored = reflect.TypeFor[any]()
		} else if stored.Kind() == reflect.Int64 {
			stored = reflect.TypeFor[string]()
		}
		fields = append(fields, reflect.StructField{Name: o.Field, Type: stored, Tag: reflect.StructTag(`toml:"` + o.TOML + `,omitempty"`)})
	}
	file = reflect.New(reflect.StructOf(fields)).Elem()
	return file, file.Field(0).Addr().Interface().(*fixed)
}

func encode(a Attachment) ([]byte, error) {
	u := a.Options.URL
	file, f := newFile()
	*f = fixed{
		Version: version, URL: u.Shareable(), Startup: a.Startup(),
		CHAP: storedSecrets(u.CHAP, u.TargetCHAP), PortalCHAP: map[string]secrets{},
		Volume: volume(a.Options.Volume),
	}
	f.Volume.Serial = cmp.Or(f.Volume.Serial, u.Serial) // force_usn
	a.Options.LiftSecrets()
	for _, text := range a.Options.Portals {
		p, _ := u.ParsePath(text) // a malformed one has no secrets
		if own, ok := a.Options.PortalSecrets[p.PathKey()]; ok {
			f.PortalCHAP[text] = storedSecrets(own.CHAP, own.TargetCHAP)
		}
	}
	for _, o := range keys {
		value, stored := o.In(&a.Options), file.FieldByName(o.Field)
		if value.IsZero() && !o.HasZero() {
			continue
		}
		switch v := value.Interface().(type) {
		case time.Duration:
			stored.Set(reflect.ValueOf(o.FormatDuration(v)))
		case size.Bytes:
			stored.SetString(fmt.Sprint(int64(v)))
		default:
			stored.Set(value)
		}
	}
	if !utf8.ValidString(fmt.Sprint(file)) {
		return nil, exit.Errorf(exit.BadArgument, "a saved attachment is UTF-8 text, and a name or a path of this one is not")
	}
	content, err := toml.Marshal(file.Interface())
	return append([]byte(header), content...), err
}

// decode refuses a file of the wrong form. A value that a login would refuse is the Attachment's Problem.
func decode(path string, content []byte) (Attachment, error) {
	s := source{path, textfile.Lines(content)}
	file, f := newFile()
	if err := s.parse(file.Addr().Interface()); err != nil {
		return Attachment{}, err
	}
	u, err := option.ParseURL(f.URL)
	switch {
	case f.Version != version:
		return Attachment{}, s.errorAt("version", "must be %d", version)
	case err != nil:
		return Attachment{}, s.errorAt("url", "is a %w", err)
	case u.Target == "":
		return Attachment{}, s.errorAt("url", "names no target and LUN; the form is %s", connect.URLForm)
	case f.Startup != "" && f.Startup != automatic && f.Startup != manual:
		return Attachment{}, s.errorAt("startup", "must be %q or %q", automatic, manual)
	}
	// Those of the URL win, as they do on the command line.
	stored := f.CHAP.credentials()
	u.CHAP, u.TargetCHAP = u.CHAP.Or(stored.CHAP), u.TargetCHAP.Or(stored.TargetCHAP)
	a := Attachment{Options: option.Defaults(), Manual: f.Startup == manual}
	a.Options.URL, a.Options.Volume = u, option.Volume(f.Volume)
	for _, o := range keys {
		if err := load(o, &a.Options, file.FieldByName(o.Field)); err != nil {
			return Attachment{}, s.errorAt(o.TOML, "%w", err)
		}
		if err := o.Check(&a.Options, o.TOML); err != nil && a.Problem == nil {
			a.Problem = exit.Errorf(exit.BadArgument, "%s: %w", s.place(o.TOML), err)
		}
	}
	if !loadPortalSecrets(&a.Options.Options, f.PortalCHAP) && a.Problem == nil {
		a.Problem = exit.Errorf(exit.BadArgument, "%s: a [portal_chap] table names none of portals; give it the same text as its path has there", s.place("portals"))
	}
	return a, nil
}

// loadPortalSecrets reports whether each of stored is that of a path. Those in the path's URL win.
func loadPortalSecrets(o *connect.Options, stored map[string]secrets) (allUsed bool) {
	o.LiftSecrets()
	allUsed = true
	for text, s := range stored {
		p, err := o.URL.ParsePath(text)
		if err != nil || !slices.ContainsFunc(o.Paths()[1:], func(other connect.URL) bool { return other.PathKey() == p.PathKey() }) {
			allUsed = false
			continue
		}
		inURL, own := o.PortalSecrets[p.PathKey()], s.credentials()
		o.SetSecrets(p, connect.Secrets{CHAP: inURL.CHAP.Or(own.CHAP), TargetCHAP: inURL.TargetCHAP.Or(own.TargetCHAP)})
	}
	return allUsed
}

// load sets an option from its stored form, unless that is empty.
func load(o *option.Option, l *option.Login, stored reflect.Value) (err error) {
	if stored.IsZero() {
		return nil
	}
	switch field := o.In(l).Addr().Interface().(type) {
	case *time.Duration:
		text := fmt.Sprint(stored)
		if number, ok := stored.Interface().(float64); ok {
			text = strconv.FormatFloat(number, 'f', -1, 64)
		}
		if text != "" {
			*field, err = o.ParseDuration(text)
		}
	case *size.Bytes:
		if err := field.Set(stored.String()); err != nil {
			return fmt.Errorf("is no size: %w", err)
		}
	default:
		if o.In(l).Set(stored); o.IsPath && !filepath.IsAbs(stored.String()) {
			return errors.New("must be an absolute path")
		}
	}
	return err
}
