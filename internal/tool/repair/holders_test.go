package repair

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestADeviceOfAnotherRuntimeFolderStopsTheRepair(t *testing.T) {
	info := lun.Info{Identity: "naa.6001405aabbccdd0", Serial: "s"}
	r := Route{info: info, volume: VolumeOf(connect.URL{}, info)}
	size := &fstest.MapFile{Data: []byte("2048\n")}
	root := fstest.MapFS{
		"dev/disk/by-id/scsi-36001405aabbccdd0": {Mode: fs.ModeSymlink, Data: []byte("../../nbd3")},
		"sys/class/block/nbd3/size":             size,
	}
	if got := r.otherDevice(root, nil); got != "/dev/nbd3" {
		t.Errorf("found %q", got)
	}
	if got := r.otherDevice(root, []attach.Entry{{Record: record.Record{Status: record.Status{Device: "/dev/nbd3"}}}}); got != "" {
		t.Errorf("our own device counts as %q", got)
	}
	if size.Data = []byte("0\n"); r.otherDevice(root, nil) != "" {
		t.Error("a stale link counts")
	}
}

func TestAVolumeIsKnownThroughItsOtherController(t *testing.T) {
	a, b := connect.URL{Target: "a"}, connect.URL{Target: "b"}
	v := VolumeOf(a, lun.Info{Identity: "naa.6001405aabbccdd0", Serial: "A"})
	other := VolumeOf(b, lun.Info{Identity: "naa.6001405aabbccdd0", Serial: "B"})
	if !v.mayBe(other) || !v.is(other) || v.hasNameOf(other) || !v.hasNameOf(other.through([]connect.URL{b, a})) {
		t.Error("a repair would write past the attachment")
	}
}

func TestAnIdentityThatATargetMadeUpProvesLittle(t *testing.T) {
	at := func(url string, info lun.Info) Volume {
		u, err := connect.ParseURL(url)
		must(t, err)
		return VolumeOf(u, info)
	}
	own, tgt := lun.Info{Identity: "naa.6001405aabbccdd0", Serial: "s"}, lun.Info{Identity: "naa.3000000100000001", Serial: "beaf11"}
	for _, tc := range []struct {
		info      lun.Info
		url       string
		is, mayBe bool
	}{
		{own, "iscsi://b/iqn.2026-01.test:other/3", true, true},
		{tgt, "iscsi://a/iqn.2026-01.test:t/1", true, true},
		{tgt, "iscsi://b/iqn.2026-01.test:t/1", false, true},
		{tgt, "iscsi://a/iqn.2026-01.test:other/1", false, false},
	} {
		v, other := at("iscsi://a/iqn.2026-01.test:t/1", tc.info), at(tc.url, tc.info)
		if v.is(other) != tc.is || v.mayBe(other) != tc.mayBe {
			t.Errorf("%s at %s: is %v, may be %v", tc.info.Identity, tc.url, v.is(other), v.mayBe(other))
		}
	}
}
