package holder

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type files map[string]string // a link's content begins with ->

func TestEachKindOfHolderIsNamed(t *testing.T) {
	const mounts = "1 0 43:32 / /other rw - ext4 /dev/nbd10 rw\n"
	for want, more := range map[string]files{
		"": {},
		"/dev/nbd1 is mounted on /a b and /bound": {
			"proc/self/mountinfo": mounts + `2 1 43:16 / /a\040b rw - ext4 /dev/disk/by-id/x rw` + "\n3 1 43:16 /d /bound rw - ext4 /dev/nbd1 rw\n",
			"proc/7/mountinfo":    "2 1 43:16 / /copy rw - ext4 /dev/nbd1 rw\n",
		},
		"/dev/nbd1p1 is mounted on /tree":                                        {"proc/self/mountinfo": "2 1 0:50 / /tree rw - btrfs /dev/nbd1p1 rw\n"},
		"/dev/nbd1 is mounted on /data in the mount namespace of process 7 (db)": {"proc/7/mountinfo": "2 1 43:16 / /data rw - xfs /dev/xvda rw\n"},
		"/dev/nbd1p1 is swap space":                                              {"proc/swaps": "Filename Type\n/dev/nbd1p1   partition 1024 0 -2\n/dev/nbd10   partition 1024 0 -3\n"},
		"/dev/nbd1 is held by /dev/md0 (held by /dev/mapper/vg-lv (mounted on /srv))": {
			"sys/block/nbd1/holders/md0": "", "sys/block/md0/holders/dm-0": "", "sys/block/dm-0/dm/name": "vg-lv\n", "sys/block/dm-0/dev": "254:0\n",
			"proc/self/mountinfo": "2 1 254:0 / /srv rw - ext4 /dev/mapper/vg-lv rw\n",
		},
		"/dev/nbd1 is open in process 7 (db) and process 12 (fio); /dev/nbd1p1 is open in process 7 (db)": {
			"proc/7/fd/3": "->/dev/nbd1", "proc/7/fd/4": "->/dev/nbd1", "proc/7/fd/5": "->/dev/nbd1p1", "proc/12/comm": "fio\n", "proc/12/fd/3": "->/dev/nbd1",
		},
	} {
		root := t.TempDir()
		for _, tree := range []files{{
			"sys/block/nbd1/dev": "43:16\n", "sys/block/nbd1/nbd1p1/dev": "43:17\n", "sys/block/nbd1/nbd1p1/partition": "1\n",
			"proc/self/mountinfo": mounts, "proc/self/ns/mnt": "->mnt:[1]",
			"proc/7/comm": "db\n", "proc/7/ns/mnt": "->mnt:[2]", "proc/7/fd/9": "->/dev/nbd10", "proc/99/fd/3": "->/dev/nbd1",
		}, more} {
			for name, content := range tree {
				path := filepath.Join(root, name)
				err := os.MkdirAll(filepath.Dir(path), 0o700)
				if to, isLink := strings.CutPrefix(content, "->"); isLink && err == nil {
					err = os.Symlink(to, path)
				} else if err == nil {
					err = os.WriteFile(path, []byte(content), 0o600)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
		}
		if got := strings.Join(Of(root, "/dev/nbd1", 99), "; "); got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
}
