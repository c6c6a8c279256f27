package connect

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

func optionsFor(t *testing.T, url string) Options {
	t.Helper()
	return Options{URL: mustParse(t, url), InitiatorName: hostIQN, Provider: ProviderAuto, PI: PIAuto}
}

func TestAutoPicksTheProviderAndResolvingAgainChangesNothing(t *testing.T) {
	for _, tc := range []struct {
		scheme, registration string
		offload              bool
		want                 string
	}{
		{SchemeTCP, "auto", false, ProviderTCP},
		{SchemeISER, "auto", false, ProviderIWARP},
		{SchemeISER, "per-io", false, ProviderRDMACore},
		{SchemeISER, "", true, ProviderRDMACore},
	} {
		o := optionsFor(t, tc.scheme+"://127.0.0.1/"+hostIQN+"/0")
		o.Registration, o.PIOffload = tc.registration, tc.offload
		if _, err := o.Resolve(t.Context(), Secrets{}); err != nil || o.Provider != tc.want {
			t.Errorf("%v: got %s, %v", tc, o.Provider, err)
		}
		again := o
		if _, err := again.Resolve(t.Context(), Secrets{}); err != nil || !reflect.DeepEqual(again, o) {
			t.Errorf("%v became %v, %v", o, again, err)
		}
	}
}

func TestRegistrationAndOffloadReachTheProvider(t *testing.T) {
	o := Options{Provider: ProviderRDMACore, Registration: "standing", PIOffload: true}
	want := iser.Dialer{Provider: rdmacore.Provider{Registration: rdmacore.Standing, PIOffload: true}, Addr: "h:1"}
	if got := o.dialer("h:1"); got != want {
		t.Errorf("got %#v", got)
	}
}

func TestFailureToConnectNamesTheOtherProvider(t *testing.T) {
	for provider, other := range map[string]string{ProviderIWARP: ProviderRDMACore, ProviderRDMACore: ProviderIWARP} {
		for _, err := range []error{verbs.ErrUnreachable, verbs.ErrRejected, verbs.ErrNoDevice, verbs.ErrNotRDMA, errTimedOut} {
			if got := explain(err, Options{Provider: provider}, errors.Is(err, errTimedOut)); !strings.Contains(got.Error(), "Provider "+other) {
				t.Errorf("%s: got %v", provider, got)
			}
		}
	}
}
func TestBlotLeavesNoSecretAndNothingElseOut(t *testing.T) {
	for arg, want := range map[string]string{
		"iser://u%hunter2@h/t/0":                 "iser://u%*******@h/t/0",
		"iscsi://u:a@h/t/0?target_password=b&c":  "iscsi://u:*@h/t/0?target_password=***",
		"iser://u@[fe80::1%eth0]:3260/iqn.a:b/0": "iser://u@[fe80::1%eth0]:3260/iqn.a:b/0",
		"a@b://c":                                "a@b://c",
	} {
		got := []byte(arg)
		if Blot(got); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOnlyALoweredDepthOnADeviceGetsTheMemlockNote(t *testing.T) {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &old); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: old.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &old) })
	var device, shallow, tcp Options
	device.Provider, shallow.Provider, shallow.Depth, tcp.Provider = ProviderRDMACore, ProviderRDMACore, 8, ProviderTCP
	if got := shallow.MemlockNote(3, 8192); !strings.Contains(got, "limit of 64KiB allows only 3 commands of 8KiB at a time, not 8") {
		t.Errorf("got %q", got)
	}
	if got := device.MemlockNote(MaxDepth, 8192) + shallow.MemlockNote(8, 8192) + tcp.MemlockNote(3, 8192); got != "" {
		t.Errorf("got %q", got)
	}
}
