package option

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/connect"
)

func TestEveryFieldOfALoginHasARow(t *testing.T) {
	derived := []string{"Options", "URL", "PortalSecrets", "MadeUpName", "Volume", "SavedAs"}
	for _, f := range reflect.VisibleFields(reflect.TypeFor[Login]()) {
		if rows := Where(func(o *Option) bool { return o.Field == f.Name }); len(rows) != 1 && !slices.Contains(derived, f.Name) {
			t.Errorf("%s has %d rows", f.Name, len(rows))
		}
	}
}

func TestEveryRowIsWhole(t *testing.T) {
	for _, o := range Table {
		if (o.JSON == "") == (o.same == nil) {
			t.Errorf("%s needs a JSON key, so that a later login is compared with it, or else a comparison of its own", o.Name())
		}
		for _, key := range []func(*Option) string{(*Option).Name, func(o *Option) string { return o.TOML }, func(o *Option) string { return o.JSON }} {
			if key(&o) != "" && len(Where(func(other *Option) bool { return key(other) == key(&o) })) != 1 {
				t.Errorf("%s stands twice", key(&o))
			}
		}
		if o.Field == "" {
			continue
		}
		field := o.In(new(Login))
		if o.Shared {
			field = o.In(new(connect.Options))
		}
		if !field.IsValid() || o.Flag == "" || o.Usage == "" {
			t.Fatalf("%s lacks its field, its flag or its help", o.Field)
		}
		for _, value := range []any{o.Default, o.zeroIs, o.min, o.max} {
			if value != nil && reflect.TypeOf(value) != field.Type() {
				t.Errorf("%s is of type %v, and %v is not", o.Field, field.Type(), value)
			}
		}
		if o.choices != nil && !strings.Contains(o.Usage, strings.Join(o.choices, "|")) {
			t.Errorf("the help of %s does not list its choices, so a shell cannot offer them", o.Name())
		}
	}
}

func TestRangesHoldAtBothEnds(t *testing.T) {
	for _, o := range Where(func(o *Option) bool { return o.min != nil }) {
		low := reflect.ValueOf(o.min).Int()
		good := map[int64]bool{-1: false, low: true, low - 1: low == 1} // zero stands for the default
		if o.max != nil {
			high := reflect.ValueOf(o.max).Int()
			good[high], good[high+1] = true, false
		}
		for n, want := range good {
			var l Login
			o.In(&l).SetInt(n)
			if err := o.Check(&l, "it"); (err == nil) != want {
				t.Errorf("%s %d: got %v", o.Name(), n, err)
			}
		}
	}
}

// Every version of the program must read the settings of every other.
func TestSettingsKeepTheirKeysAndUnits(t *testing.T) {
	l := optionsFor(t, "iscsi://h/t/0?auth=sha-256&header_digest=crc32c&data_digest=crc32c")
	l.Registration, l.PIOffload, l.MaxTransfer, l.Portals, l.Queues, l.ISID = "window", true, 65536, []string{"a:1", "b:2"}, 3, "80a1b2c3d4e5"
	l.Depth, l.RecoveryTimeout, l.LoginTimeout, l.PingInterval, l.PingTimeout = 32, 1, 2, 3, 4
	const want = `{"auth":"sha-256","data_digest":true,"depth":32,"extra_queues":2,"header_digest":true,"isid":"80a1b2c3d4e5",` +
		`"login_timeout_ns":2,"max_transfer":65536,"pi_offload":true,"ping_interval_ns":3,"ping_timeout_ns":4,"portals":"a:1 b:2",` +
		`"recovery_timeout_ns":1,"registration":"window"}`
	if got, _ := json.Marshal(l.Settings()); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestDefaultThatIsSpelledOutIsTheSameLogin(t *testing.T) {
	var bare Login
	spelled := Defaults()
	spelled.RecoveryTimeout, spelled.Depth, spelled.PingInterval, spelled.PingTimeout = 0, connect.MaxDepth, connect.DefaultPing, connect.DefaultPing
	if got := spelled.Settings().Differences(bare.Settings()); got != nil {
		t.Errorf("they differ in %v", got)
	}
}

func TestWhatATakeoverMustNotChange(t *testing.T) {
	for rule, want := range map[Takeover][]string{
		MustStay:   {"--device", "--nbd-socket", "--pi", "--read-only", "force_usn"},
		OnceFenced: {"--initiator-name", "--isid", "--portal", "--queues"},
	} {
		for _, name := range want {
			if Where(func(o *Option) bool { return o.Name() == name && o.Takeover == rule }) == nil {
				t.Errorf("%s has lost its rule", name)
			}
		}
	}
}
