package vm

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

const diskSize = 16 << 20

// A site is a target with one attachment, in a rig of their own.
type site struct {
	rig    *harness.Rig
	target *harness.Target
	*harness.Attachment
}

func newSite(t *testing.T, f harness.Format, args ...string) site {
	t.Helper()
	r := harness.New(t)
	target := r.StartTarget(f, diskSize)
	return site{r, target, r.LoginVhost(target.URL, args...)}
}

// hold returns once commands of the guest wait in the network.
func (s site) hold(t *testing.T, network *relay.Relay) {
	t.Helper()
	network.Hold()
	harness.Await(t, "a command to be held", func() bool { return network.Held() > 0 && count(s.rig, s.Attachment).InFlight > 0 })
}

// The subtests share a boot, and their order matters: a key does not outlive a failover on every target.
func TestHeavyDebian12GuestHasAProtectedDisk(t *testing.T) {
	s := site{rig: harness.New(t)}
	s.target = s.rig.StartTarget(harness.DefaultFormat, diskSize)
	first, second := relay.Start(t, s.target.Portal()), relay.Start(t, s.target.Portal())
	s.Attachment = s.rig.LoginVhost(s.target.Via(first.Addr()), "--portal", second.Addr())
	readOnly, plain := newSite(t, harness.DefaultFormat, "--read-only"), newSite(t, harness.DefaultFormat)
	type2, type3 := newSite(t, harness.Format{BlockSize: 512, PIType: 2}), newSite(t, harness.Format{BlockSize: 4096, PIType: 3}, "--queues", "2")
	otherHost := harness.New(t)
	other := otherHost.LoginSocket(s.target.URL, "--initiator-name", "iqn.2026-12.test:other")
	blk := newBlkSite(t, 4096)
	g := boot(t, "6.12", s.Device+protectedDisk, readOnly.Device+protectedDisk, plain.Device+scsiDisk, type2.Device+protectedDisk, type3.Device+protectedDisk,
		blk.Device+blkDisk)
	const protection = "cd /sys/block/${disk[%d]}; cat device/scsi_disk/*/protection_{type,mode} integrity/{format,tag_size}"

	t.Run("it has DIF and DIX, and passes verified I/O of mixed sizes", func(t *testing.T) {
		for i, c := range map[int]struct {
			site
			want string
		}{0: {s, "1 dix1 T10-DIF-TYPE1-CRC 2"}, 3: {type2, "2 dix2 T10-DIF-TYPE1-CRC 2"}, 4: {type3, "3 dix3 T10-DIF-TYPE3-CRC 6"}} {
			g.expect(t, c.want, protection, i)
			size := c.target.BlockSize
			g.run(t, "verify ${disk[%d]} --size=8m --blockalign=%d --bssplit=%[2]d/40:%d/30:%d/20:1m/10 --end_fsync=1", i, size, 7*size, 64<<10+size)
			if stats := c.Stats(); stats.PIErrors != 0 || stats.PIBlocksVerified < int64(4<<20/size) || piFrom(c.rig) != "application" {
				t.Errorf("disk %d: %+v, and PI starts in %q", i, stats, piFrom(c.rig))
			}
		}
	})

	t.Run("a spoiled block gives EILSEQ", func(t *testing.T) {
		g.run(t, "dd if=/dev/urandom of=/dev/${disk[0]} bs=8k count=1 oflag=direct")
		for i, damage := range s.target.Damages() {
			lba := int64(3 + 2*i)
			good := s.target.Stored(lba)
			s.target.Store(lba, damage.Apply(s.target, lba))
			g.refused(t, "Invalid or incomplete multibyte or wide character", "dd if=/dev/${disk[0]} of=/dev/null bs=8k count=1 iflag=direct")
			s.AwaitLog(fmt.Sprint("lba=", lba), "field="+damage.Field.String())
			s.target.Store(lba, good)
		}
		g.run(t, "dd if=/dev/${disk[0]} of=/dev/null bs=8k count=1 iflag=direct")
	})

	t.Run("it discards and zeroes", func(t *testing.T) {
		g.run(t, "dd if=/dev/urandom of=/dev/${disk[0]} bs=1M count=3 oflag=direct")
		before := count(s.rig, s.Attachment).Writes
		g.run(t, "blkdiscard -f -l 1M /dev/${disk[0]} && blkdiscard -f -z -o 1M -l 1M /dev/${disk[0]}")
		discarded, zeroed, kept := s.target.Stored(2047), s.target.Stored(4095), s.target.Stored(4096)
		zeros := make([]byte, 512)
		if !bytes.Equal(discarded.Data(), zeros) || !bytes.Equal(zeroed.Data(), zeros) || bytes.Equal(kept.Data(), zeros) || zeroed.Tuple() != (pi.Tuple{RefTag: 4095}) {
			t.Errorf("the tuples are %+v, %+v and %+v", discarded.Tuple(), zeroed.Tuple(), kept.Tuple())
		}
		if writes := count(s.rig, s.Attachment).Writes - before; writes != 0 {
			t.Errorf("the guest fell back on %d plain writes", writes)
		}
		g.run(t, "dd if=/dev/${disk[0]} bs=1M count=2 iflag=direct status=none | cmp -n 2M - /dev/zero")
	})

	t.Run("it holds a reservation, also through its own reset", func(t *testing.T) {
		const persist = "sg_persist --no-inquiry --out /dev/${disk[0]} "
		g.run(t, persist+"--register --param-sark=a1 && "+persist+"--reserve --param-rk=a1 --prout-type=1")
		g.run(t, "sg_reset --device --no-esc /dev/${disk[0]} && dd if=/dev/zero of=/dev/${disk[0]} count=1 oflag=direct")
		disk := other.Open()
		defer disk.Close()
		if err := disk.TryWrite(0, harness.Random(1, 512)); !errors.Is(err, syscall.EIO) {
			t.Errorf("another initiator's write: %v", err)
		}
		g.run(t, persist+"--clear --param-rk=a1")

		otherHost.Must("reservation", "register", other.Device, "--key", "b2")
		otherHost.Must("reservation", "reserve", other.Device, "--key", "b2")
		g.refused(t, "Invalid exchange", "dd if=/dev/zero of=/dev/${disk[0]} count=1 oflag=direct")
		otherHost.Must("reservation", "clear", other.Device, "--key", "b2")
	})

	t.Run("--read-only holds", func(t *testing.T) {
		g.expect(t, "1", "dd if=/dev/${disk[1]} of=/dev/null count=1 iflag=direct status=none && cat /sys/block/${disk[1]}/ro")
		g.refused(t, "Write protected", "sg_raw --readonly -s 512 -i /dev/urandom /dev/${disk[1]} 2a 0 0 0 0 0 0 0 1 0")
		if !bytes.Equal(readOnly.target.Stored(0).Data(), make([]byte, 512)) {
			t.Error("the block has changed")
		}
	})

	t.Run("without t10_pi, protection starts in iserctl", func(t *testing.T) {
		g.expect(t, "0 none none 0", protection, 2)
		g.run(t, "dd if=/dev/urandom of=/dev/${disk[2]} bs=4k count=1 oflag=direct")
		plain.AwaitLog("level=warning", "t10_pi=on,")
		if b := plain.target.Stored(5); b.Tuple() != (pi.Tuple{Guard: pi.Guard(b.Data()), RefTag: 5}) || piFrom(plain.rig) != "iserctl" {
			t.Errorf("the tuple is %+v, and PI starts in %q", b.Tuple(), piFrom(plain.rig))
		}
	})

	t.Run("it sees growth by itself", func(t *testing.T) {
		s.target.Grow(2 * diskSize)
		harness.Await(t, "the disk to grow", func() bool {
			s.rig.Must("rescan", s.Device)
			return g.run(t, "cat /sys/block/${disk[0]}/size") == fmt.Sprint(2*diskSize/512)
		})
		g.run(t, "dd if=/dev/urandom of=/dev/${disk[0]} count=1 seek=%d oflag=direct", 2*diskSize/512-1)
	})

	t.Run("a virtio-blk disk keeps ext4 through kill -9", func(t *testing.T) { blk.keepsExt4(t, g) })

	t.Run("it lives through a cut connection and a failover", func(t *testing.T) {
		g.underLoad(t, s.rig, s.Attachment, func() {
			s.hold(t, first)
			first.Cut()
		}, func() {
			harness.Await(t, "the first path", func() bool { return s.Status().Paths[0].State == "active" })
			s.hold(t, first)
			first.SetBroken(true)
			first.Cut()
		})
		if status := s.Status(); s.Reconnects() < 2 || status.Paths[1].State != "active" {
			t.Errorf("after %d reconnects, the paths are %v", s.Reconnects(), status.Paths)
		}
	})
}
