//go:build guest

package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// arrays is the folder of the targets' files.
const arrays = "/run/arrays"

// machineScript makes the guest a host with LVM and mdadm, and starts the targets that the how-to pages name.
const machineScript = `
tar -C / -xf "$LAB_FILES/../unpacked.tar" --keep-directory-symlink
# A real boot makes this node early. Without it, two volume groups that start at once race to make it, and one fails.
modprobe dm_mod
test -c /dev/mapper/control
mkdir -p ` + arrays + ` && cd ` + arrays + `
serve() {
	ip addr add $1/32 dev lo
	: >$2.urls
	iserctl target --no-auth --listen $1:3260 --name iqn.2003-01.com.example:$2 --size 16MiB "${@:3}" >$2.urls 2>$2.log &
	echo $! >$2.pid
}
serve 192.0.2.7 disks --lun=lvm.img --lun=first.img --lun=ublk.img --lun=parts.img --lun=luks.img
serve 192.0.2.8 spare --lun=second.img
serve 192.0.2.9 plain --lun=plain.img --pi-type=0
for name in disks spare plain; do
	until [ -s $name.urls ]; do kill -0 $(<$name.pid) || { cat $name.log; exit 1; }; sleep 0.2; done
done
`

const disksURL = "iser://192.0.2.7/iqn.2003-01.com.example:disks/"

// These have no page: a volume group on a ublk disk and a partition, and LUKS on a whole disk.
const groupOnBoth = `
whole=$(iserctl login ` + disksURL + `2 --persist --ublk)
parted=$(iserctl login ` + disksURL + `3 --persist)
echo , | sfdisk --lock --quiet $parted
vgcreate both $whole ${parted}p1
lvcreate --name data --extents 100%FREE both
mkfs.ext4 -q /dev/both/data
echo '/dev/both/data /srv/both ext4 _netdev 0 0' >>/etc/fstab
`

const luksOnDisk = `
disk=$(iserctl login ` + disksURL + `4 --persist)
umask 077 && printf key >/etc/luks.key
cryptsetup luksFormat --batch-mode --type luks1 --pbkdf-force-iterations 1000 $disk /etc/luks.key
# LUKS 1 takes no lock, so udev can miss the last write while it handles an earlier one.
udevadm trigger --settle $disk
echo "secret UUID=$(cryptsetup luksUUID $disk) /etc/luks.key luks,_netdev" >/etc/crypttab
echo '/dev/mapper/secret /srv/secret ext4 _netdev 0 0' >>/etc/fstab
systemctl daemon-reload
systemctl start systemd-cryptsetup@secret
mkfs.ext4 -q /dev/mapper/secret
`

var stackMounts = []string{"/srv/data", "/srv/mirror", "/srv/checked", "/srv/both", "/srv/secret"}

// A stackedHost is a system with volumes on its disks.
type stackedHost struct {
	*system
	lvm, mirror, integrity howTo
}

// This test runs twice. It sets the volumes up and shuts down, and then finds them in a new
// kernel, where nothing but systemd's boot transaction has attached or mounted anything.
func TestGuestRebootBringsVolumesBack(t *testing.T) {
	h := stackedHost{
		&system{T: t},
		readHowTo(t, "lvm.md", "Create a volume", "Grow it", "Detach it", "Attach it again"),
		readHowTo(t, "mirror.md", "Create the mirror", "Watch it heal", "Mend blocks that nobody reads"),
		readHowTo(t, "dm-integrity.md", "Format the LUN", "Look for damage"),
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.run("sh", "-c", "journalctl --lines=80 --output=short-monotonic; lsblk; cat /proc/mdstat; systemctl list-jobs").Stdout)
		}
	})
	if _, err := os.Stat("/run/lab/before-boot"); err != nil {
		h.setUp()
		h.shutDownInOrder()
		h.askForReboot()
		return
	}
	h.expectBooted()
	h.subtest("mirror", stackedHost.mirrorHeals)
	h.subtest("integrity", stackedHost.integrityCatchesDamage)
	h.subtest("lvm", stackedHost.groupFollowsLogins)
	h.shutDownInOrder()
}

func (h stackedHost) subtest(name string, test func(stackedHost)) {
	h.Run(name, func(t *testing.T) {
		h.system = &system{T: t}
		test(h)
	})
}

func (h stackedHost) script(script string) string {
	h.Helper()
	return h.must("bash", "-euc", script)
}

func (h stackedHost) setUp() {
	installPackage(h.T)
	h.script(machineScript + `
		# as the packages' scripts would
		mkdir -p /etc/mdadm && echo 'MAILADDR root' >/etc/mdadm/mdadm.conf
		udevadm control --reload
		# It gives a mirror's second disk 30 s, which a busy host can overrun.
		ln -s /dev/null /etc/systemd/system/mdadm-last-resort@.timer
		systemctl enable --now blk-availability`)
	h.lvm.follow(h.T, "Create a volume")
	h.mirror.follow(h.T, "Create the mirror")
	h.integrity.follow(h.T, "Format the LUN")
	h.script(groupOnBoth)
	h.script(luksOnDisk)
	h.must("systemctl", "start", "/srv/both", "/srv/secret")
	for _, dir := range stackMounts {
		check(h.T, os.WriteFile(dir+"/file", []byte("the file in "+dir), 0o600))
	}
	h.awaitIdleMirror()
}

// askForReboot keeps what a host and its targets would have on their own disks.
func (h stackedHost) askForReboot() {
	h.script(`for pid in $(cat ` + arrays + `/*.pid); do kill $pid; tail --pid=$pid -f -s 0.1 /dev/null; done
		tar -cSf /run/lab/kept.tar -C / etc/{iserctl,fstab,crypttab,luks.key,mdadm,systemd/system} .` + arrays)
	const restore = `
		dpkg-deb --fsys-tarfile %s/*.deb | tar -C / -x --keep-directory-symlink --exclude=./usr/share
		tar -C / -xf /run/lab/kept.tar`
	script := fmt.Sprintf(restore, filepath.Dir(os.Getenv("ISERCTL_TEST_BINARY"))) + machineScript
	check(h.T, os.WriteFile("/run/lab/next-boot", []byte(script), 0o600))
}

// isActive asks at a pace that leaves the emulated CPU to the boot.
func (h stackedHost) isActive(unit string) bool {
	time.Sleep(2 * time.Second)
	return h.run("systemctl", "is-active", unit).Code == 0
}

func (h stackedHost) expectBooted() {
	harness.Await(h.T, "the logins", func() bool { return h.isActive("remote-fs-pre.target") })
	harness.Await(h.T, "the boot to mount everything", func() bool { return h.isActive("remote-fs.target") })
	for _, dir := range stackMounts {
		if got, err := os.ReadFile(dir + "/file"); string(got) != "the file in "+dir {
			h.Fatalf("after the boot, %s has %q: %v", dir, got, err)
		}
	}
	if log := h.must("dmesg"); strings.Contains(log, "recovery complete") || strings.Contains(log, "not clean") {
		h.Errorf("a filesystem or the mirror was not stopped cleanly:\n%s", log)
	}
	h.expectWholeMirror()
}

// shutDownInOrder expects each layer to have stopped before the one below it begins to.
func (h stackedHost) shutDownInOrder() {
	_, cursor, _ := strings.Cut(h.must("journalctl", "--lines=1", "--show-cursor"), "-- cursor: ")
	h.shutDown()
	h.must("journalctl", "--sync")
	layers := []string{"srv-", "blk-availability", "iserctl@"}
	var order []int
	for line := range strings.Lines(h.must("journalctl", "--after-cursor", cursor, "--output=json", "_PID=1", "JOB_TYPE=stop")) {
		var job struct{ Unit string }
		check(h.T, json.Unmarshal([]byte(line), &job))
		if layer := slices.IndexFunc(layers, func(prefix string) bool { return strings.HasPrefix(job.Unit, prefix) }); layer >= 0 {
			order = append(order, layer)
		}
	}
	if !slices.Equal(slices.Compact(slices.Clone(order)), []int{0, 1, 2}) {
		h.Errorf("the stops of %q began and ended in the order %v", layers, order)
	}
	if left := h.must("sh", "-c", "ls /sys/block | grep -E '^(dm-|md)' || true"); left != "" {
		h.Errorf("these have lost their disks: %s", left)
	}
	if list := h.list(); len(list) > 0 {
		h.Errorf("still attached: %+v", list)
	}
}

func (h stackedHost) mirrorState(name string) string {
	device, err := filepath.EvalSymlinks("/dev/md/mirror")
	check(h.T, err)
	return strings.TrimSpace(string(readFile(h.T, "/sys/block/"+filepath.Base(device)+"/md/"+name)))
}

func (h stackedHost) awaitIdleMirror() {
	harness.Await(h.T, "the mirror to be idle", func() bool { return h.mirrorState("sync_action") == "idle" })
}

func (h stackedHost) expectWholeMirror() {
	h.Helper()
	if missing := h.mirrorState("degraded"); missing != "0" {
		h.Fatalf("the mirror lacks %s disk", missing)
	}
}

// holds reports whether a target's file has the text.
func (h stackedHost) holds(image, text string) bool {
	return bytes.Contains(readFile(h.T, filepath.Join(arrays, image)), []byte(text))
}

// spoil changes the first byte of each copy of the text in a target's file.
func (h stackedHost) spoil(image, text string) {
	h.Helper()
	h.must("bash", "-eo", "pipefail", "-c", `grep -abo "$1" "$0" | while IFS=: read -r at _; do
		printf X | dd of="$0" bs=1 seek=$at conv=notrunc status=none
	done`, filepath.Join(arrays, image), text)
}

func (h stackedHost) mirrorHeals() {
	const canary = "the canary sings"
	h.mirror.follow(h.T, "Watch it heal")
	if !h.holds("first.img", canary) {
		h.Error("the read did not mend the first LUN")
	}
	h.spoil("second.img", canary)
	h.mirror.follow(h.T, "Mend blocks that nobody reads")
	h.awaitIdleMirror()
	harness.Await(h.T, "the check to mend the second LUN", func() bool { return h.holds("second.img", canary) })
	h.expectWholeMirror()
}

func (h stackedHost) integrityCatchesDamage() {
	h.integrity.follow(h.T, "Look for damage")
	h.spoil("plain.img", "the file in /srv/checked")
	if r := h.integrity.try(h.T, "Look for damage"); r.Code == 0 || !strings.Contains(r.Stderr, "Invalid or incomplete multibyte") {
		h.Errorf("with a spoiled block: %+v", r)
	}
}

// groupFollowsLogins expects each login to activate the volume group, and nothing else to.
func (h stackedHost) groupFollowsLogins() {
	const link = "/dev/disk/by-path/ip-192.0.2.7:3260-iscsi-iqn.2003-01.com.example:disks-lun-0"
	size := func() string { return h.must("stat", "--file-system", "--format=%b", "/srv/data") }
	before := size()
	h.script("cd " + arrays + " && truncate --size=24M lvm.img && kill -HUP $(<disks.pid)")
	harness.Await(h.T, "the LUN to grow", func() bool {
		return h.script("iserctl rescan "+link+" >/dev/null; blockdev --getsize64 "+link) == fmt.Sprint(24<<20)
	})
	h.lvm.follow(h.T, "Grow it")
	if size() == before {
		h.Errorf("the filesystem still has %s blocks", before)
	}

	// The second time, the disk has another number.
	for _, device := range []string{h.must("realpath", link), "/dev/nbd15"} {
		h.lvm.follow(h.T, "Detach it")
		h.script(`saved=$(grep -l 'disks/0' /etc/iserctl/*.toml); sed -i -e '/^device/d' -e '/^url/a device = "` + device + `"' $saved`)
		h.lvm.follow(h.T, "Attach it again")
		if got := h.must("realpath", link); got != device || string(readFile(h.T, "/srv/data/file")) != "the file in /srv/data" {
			h.Fatalf("the volume is not back on %s, but the LUN is %s", device, got)
		}
	}
}
