package nbd

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/genetlink/genltest"
	"github.com/mdlayher/netlink"
)

// mockKernel knows the driver's family once *loaded is true.
func mockKernel(loaded *bool) *genetlink.Conn {
	known := genltest.ServeFamily(genetlink.Family{ID: 42, Name: "nbd", Version: 1}, nil)
	return genltest.Dial(func(m genetlink.Message, raw netlink.Message) ([]genetlink.Message, error) {
		if !*loaded {
			return nil, genltest.Error(int(syscall.ENOENT))
		}
		return known(m, raw)
	})
}

func TestMissingDriverIsLoaded(t *testing.T) {
	loaded := false
	d, err := findDriver(mockKernel(&loaded), func() { loaded = true })
	must(t, err)
	defer d.close()
	if d.family != 42 {
		t.Errorf("family = %d, want 42", d.family)
	}
}

func TestDriverThatCannotBeLoadedNamesTheFix(t *testing.T) {
	_, err := findDriver(mockKernel(new(bool)), func() {})
	wantErr(t, err, ErrNoModule)
	if !strings.Contains(err.Error(), "modprobe nbd") {
		t.Errorf("%q does not name the fix", err)
	}
}

func TestDriverRefusalsAreTyped(t *testing.T) {
	for errno, want := range map[syscall.Errno]error{
		syscall.EPERM: ErrPermission, syscall.EBUSY: ErrBusy, syscall.EINVAL: ErrNoDevice,
	} {
		d := driver{conn: genltest.Dial(func(genetlink.Message, netlink.Message) ([]genetlink.Message, error) {
			return nil, genltest.Error(int(errno))
		})}
		wantErr(t, d.resize(0, "id", 512), want)
		d.close()
	}
}

func TestOnlyADevicePathHasAnIndex(t *testing.T) {
	if index, err := DeviceIndex("/dev/nbd17"); index != 17 || err != nil {
		t.Errorf("DeviceIndex(/dev/nbd17) = %d, %v", index, err)
	}
	for _, path := range []string{"", "7", "nbd0", "/dev/nbd", "/dev/nbd0p1", "/dev/nbd01", "/dev/nbd-1", "/dev/nbd+1", "/dev/nbd1048576", "/dev/sda"} {
		if index, err := DeviceIndex(path); err == nil {
			t.Errorf("DeviceIndex(%q) = %d", path, index)
		}
	}
}

func TestBadDeviceOptionsAreRefused(t *testing.T) {
	for _, opts := range []DeviceOptions{
		{}, {BackendID: "a\nb"}, {BackendID: "a\x00b"}, {BackendID: strings.Repeat("a", 1025)},
		{BackendID: "a", DeadConnTimeout: -time.Second}, {BackendID: "a", Path: "/dev/sda"},
	} {
		if _, err := opts.index(); err == nil {
			t.Errorf("%+v is accepted", opts)
		}
	}
}
