package saved

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/iserctl/iserctl/internal/attach/daemon"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/base/textfile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
)

// version rises when an older reader would misunderstand a record. A new key
// does not need that, since a reader refuses a key that it does not know.
const version = 1

const (
	automatic, manual = "automatic", "manual"
	header            = "# A saved attachment. Its keys are the flags of \"iserctl login\".\n"
)

// file is a record as it is stored. Keys may be added, but never change their meaning.
type file struct {
	Version int    `toml:"version"`
	URL     string `toml:"url"`
	Startup string `toml:"startup"`

	Device          string   `toml:"device,omitempty"`
	Socket          string   `toml:"nbd_socket,omitempty"`
	PI              string   `toml:"pi,omitempty"`
	ReadOnly        bool     `toml:"read_only,omitempty"`
	Force           bool     `toml:"force,omitempty"`
	InitiatorName   string   `toml:"initiator_name,omitempty"`
	ISID            string   `toml:"isid,omitempty"`
	Provider        string   `toml:"provider,omitempty"`
	Registration    string   `toml:"registration,omitempty"`
	PIOffload       bool     `toml:"pi_offload,omitempty"`
	MaxTransfer     string   `toml:"max_transfer,omitempty"`
	Portals         []string `toml:"portals,omitempty"`
	Queues          int      `toml:"queues,omitempty"`
	Depth           int      `toml:"depth,omitempty"`
	RecoveryTimeout string   `toml:"recovery_timeout,omitempty"`
	LoginTimeout    string   `toml:"login_timeout,omitempty"`
	PingInterval    string   `toml:"ping_interval,omitempty"`
	PingTimeout     string   `toml:"ping_timeout,omitempty"`
	LogFormat       string   `toml:"log_format,omitempty"`
	CHAPFile        string   `toml:"chap_file,omitempty"`

	CHAP   secrets `toml:"chap,omitempty"`
	Volume volume  `toml:"volume,omitempty"`
}

type secrets struct {
	User         string `toml:"user,omitempty"`
	Secret       string `toml:"secret,omitempty"`
	TargetUser   string `toml:"target_user,omitempty"`
	TargetSecret string `toml:"target_secret,omitempty"`
}

type volume struct {
	Identity string  `toml:"identity,omitempty"`
	Serial   string  `toml:"serial,omitempty"`
	PIType   pi.Type `toml:"pi_type,omitempty"`
}

func encode(r Record) ([]byte, error) {
	o, u := r.Options, r.Options.URL
	timer := func(d time.Duration) string {
		if d == 0 {
			return ""
		}
		return d.String()
	}
	f := file{
		Version: version, URL: u.Shareable(), Startup: r.Startup(),
		Device: o.Device, Socket: o.Socket, PI: o.PI, ReadOnly: o.ReadOnly, Force: o.Force,
		InitiatorName: o.InitiatorName, ISID: o.ISID, Provider: o.Provider, Registration: o.Registration, PIOffload: o.PIOffload,
		Portals: o.Portals, Queues: o.Queues, Depth: o.Depth, RecoveryTimeout: o.RecoveryTimeout.String(),
		LoginTimeout: timer(o.LoginTimeout), PingInterval: timer(o.PingInterval), PingTimeout: timer(o.PingTimeout),
		LogFormat: o.LogFormat, CHAPFile: o.CHAPFile,
		CHAP:   secrets{u.CHAP.User, u.CHAP.Secret.Reveal(), u.TargetCHAP.User, u.TargetCHAP.Secret.Reveal()},
		Volume: volume(o.Volume),
	}
	f.Volume.Serial = cmp.Or(f.Volume.Serial, u.Serial) // force_usn
	if o.MaxTransfer != 0 {
		f.MaxTransfer = fmt.Sprint(int64(o.MaxTransfer))
	}
	if !utf8.ValidString(fmt.Sprint(f)) {
		return nil, exit.Errorf(exit.BadArgument, "a record is UTF-8 text, and a name or a secret of this attachment is not")
	}
	content, err := toml.Marshal(f)
	return append([]byte(header), content...), err
}

// source is a record's text, for errors that say where.
type source struct {
	path  string
	lines []string
}

// errorAt blames the line that sets key, if there is one.
func (s source) errorAt(key, format string, args ...any) error {
	sets := regexp.MustCompile(`(?i)^\s*["']?` + key + `["']?\s*=`)
	place := s.path
	if i := slices.IndexFunc(s.lines, sets.MatchString); i >= 0 {
		place = fmt.Sprintf("%s:%d", s.path, i+1)
	}
	return fmt.Errorf("%s: %s %w", place, key, fmt.Errorf(format, args...))
}

// parse fills f. Its errors quote no value, because that may be a secret.
func (s source) parse(f *file) error {
	text := strings.Join(s.lines, "\n")
	// A newer version is the cause of whatever else looks wrong.
	var head struct{ Version int }
	if toml.Unmarshal([]byte(text), &head) == nil && head.Version > version {
		return s.errorAt("version", "is %d, and this iserctl reads up to %d; upgrade it", head.Version, version)
	}
	err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(f)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return fmt.Errorf("%s:%d: unknown key %q; mend or remove it, or upgrade iserctl", s.path, line, strings.Join(unknown.Errors[0].Key(), "."))
	} else if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := bad.Position()
		return fmt.Errorf("%s:%d: want key = value, with each key once; text, sizes and times go in quotes, and numbers, true and false do not", s.path, line)
	} else if err != nil {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	if f.Version != version {
		return s.errorAt("version", "must be %d", version)
	}
	return nil
}

// decode checks the form of each value. Options.Resolve checks what they mean.
func decode(path string, content []byte) (Record, error) {
	s := source{path, textfile.Lines(content)}
	var f file
	if err := s.parse(&f); err != nil {
		return Record{}, err
	}
	u, err := connect.ParseURL(f.URL)
	switch {
	case err != nil:
		return Record{}, s.errorAt("url", "is a %w", err)
	case u.Target == "":
		return Record{}, s.errorAt("url", "names no target and LUN; the form is %s", connect.URLForm)
	case f.Startup != "" && f.Startup != automatic && f.Startup != manual:
		return Record{}, s.errorAt("startup", "must be %q or %q", automatic, manual)
	case f.Socket != "" && !filepath.IsAbs(f.Socket):
		return Record{}, s.errorAt("nbd_socket", "must be an absolute path")
	case f.CHAPFile != "" && !filepath.IsAbs(f.CHAPFile):
		return Record{}, s.errorAt("chap_file", "must be an absolute path")
	}
	if _, err := connect.ParseISID(f.ISID); f.ISID != "" && err != nil {
		return Record{}, s.errorAt("isid", "is wrong: %w", err)
	}
	u.CHAP = credentials(u.CHAP, f.CHAP.User, f.CHAP.Secret)
	u.TargetCHAP = credentials(u.TargetCHAP, f.CHAP.TargetUser, f.CHAP.TargetSecret)
	o := daemon.Options{
		Options: connect.Options{
			URL: u, InitiatorName: f.InitiatorName, ISID: f.ISID, CHAPFile: f.CHAPFile,
			Provider: cmp.Or(f.Provider, connect.ProviderAuto), Registration: f.Registration, PIOffload: f.PIOffload,
			PI: cmp.Or(f.PI, connect.PIAuto), ReadOnly: f.ReadOnly, Portals: f.Portals, Queues: f.Queues, Depth: f.Depth,
			RecoveryTimeout: connect.DefaultRecoveryTimeout,
		},
		Device: f.Device, Socket: f.Socket, LogFormat: f.LogFormat, Force: f.Force, Volume: daemon.Volume(f.Volume),
	}
	if f.MaxTransfer != "" {
		var n size.Bytes
		if err := n.Set(f.MaxTransfer); err != nil {
			return Record{}, s.errorAt("max_transfer", "is no size: %w", err)
		}
		o.MaxTransfer = n
	}
	for _, timer := range []struct {
		key, text string
		value     *time.Duration
	}{
		{"recovery_timeout", f.RecoveryTimeout, &o.RecoveryTimeout},
		{"login_timeout", f.LoginTimeout, &o.LoginTimeout},
		{"ping_interval", f.PingInterval, &o.PingInterval},
		{"ping_timeout", f.PingTimeout, &o.PingTimeout},
	} {
		if timer.text == "" {
			continue
		}
		if *timer.value, err = time.ParseDuration(timer.text); err != nil {
			return Record{}, s.errorAt(timer.key, `must be a time with its unit, such as "15s" or "2m"`)
		}
	}
	return Record{Options: o, Manual: f.Startup == manual}, nil
}

// credentials completes those of a URL, which win as they do on the command line.
func credentials(c chap.Credentials, user, secret string) chap.Credentials {
	return chap.Credentials{User: cmp.Or(c.User, user), Secret: cmp.Or(c.Secret, chap.NewSecret(secret))}
}
