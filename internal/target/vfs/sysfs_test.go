package vfs

import (
	"os"
	"path/filepath"
	"testing"
)

// These IDs name stored files, so a change would part a device from its tuples.
func TestDeviceIDComesFromWhatOutlastsItsName(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"dm LVM-abc":                     {"dm/uuid": "LVM-abc", "dm/name": "vg-lv"},
		"dm-name plain":                  {"dm/uuid": "", "dm/name": "plain"},
		"md 0a-1b":                       {"md/uuid": "0a-1b"},
		"wwid eui.01":                    {"wwid": "eui.01", "device/serial": "S"},
		"serial data1":                   {"serial": "data1"},
		"loop /srv/a.img at 512":         {"loop/backing_file": "/srv/a.img", "loop/offset": "512"},
		"wwid naa.5000 from sector 2048": {"../device/wwid": "naa.5000", "partition": "1", "start": "2048"},
		"":                               {"../md/uuid": "00000000-0000", "partition": "1", "start": "2048"},
	} {
		dir := filepath.Join(t.TempDir(), "device")
		if files["partition"] != "" {
			dir += "1"
		}
		for name, text := range files {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := sysfs(dir).id(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
