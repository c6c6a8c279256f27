package option

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

func TestRecordGivesBackEveryOptionThatItHas(t *testing.T) {
	want := Defaults()
	want.URL, _ = ParseURL("iscsi://192.0.2.7/iqn.2003-01.com.example:disks/0?auth=sha1&header_digest=crc32c&data_digest=crc32c")
	for i, o := range Where(func(o *Option) bool { return o.JSON != "" && o.Field != "" }) {
		switch field := o.In(&want); field.Kind() {
		case reflect.String:
			field.SetString(o.Field)
		case reflect.Bool:
			field.SetBool(true)
		case reflect.Slice:
			field.Set(reflect.ValueOf([]string{"a:1", "b:2"}))
		default:
			field.SetInt(int64(2 + i))
		}
	}
	want.VhostSCSI, want.ReadOnly, want.PI, want.Provider, want.InitiatorName = "/run/vm", true, "off", "tcp", "me"
	bare, _ := ParseURL(want.URL.String())
	for _, want.RecoveryTimeout = range []time.Duration{0, time.Minute} {
		a := Attached{Settings: want.Settings(), Frontend: VhostSCSI, Path: "/run/vm", ReadOnly: true, PI: "off", Provider: "tcp", InitiatorName: "me"}
		if got := a.Login(bare); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestAnotherSessionInheritsTheWayButNotTheSessionAndYieldsToFlags(t *testing.T) {
	known := Login{Options: connect.Options{
		URL:           connect.URL{Portal: "a:1", CHAP: chap.Credentials{User: "alice"}},
		InitiatorName: "me", Portals: []string{"b:2"}, Provider: connect.ProviderIWARP, ISID: "80a1b2c30000", Queues: 4, PI: connect.PIOff, ReadOnly: true,
	}}
	inherit := func(o connect.Options, given ...string) connect.Options {
		Where((*Option).Reaches).Inherit(&o, known, func(flag string) bool { return slices.Contains(given, flag) })
		return o
	}
	want := connect.Options{URL: known.URL, InitiatorName: "me", Portals: known.Portals, Provider: connect.ProviderIWARP}
	if got := inherit(connect.Options{}); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	// Neither the provider, which has no such registration, nor the URL's user, which would beat the file.
	want.Provider, want.Registration, want.URL.CHAP.User, want.CHAPFile = "", "window", "", "mine"
	if got := inherit(connect.Options{Registration: "window", CHAPFile: "mine"}, "registration", "chap-file"); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
