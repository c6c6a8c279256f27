package vm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

// A blkSite has a vhost-user-blk disk, whose network a test can hold.
type blkSite struct {
	site
	network *relay.Relay
}

func newBlkSite(t *testing.T, blockSize int) blkSite {
	t.Helper()
	r := harness.New(t)
	target := r.StartTarget(harness.Format{BlockSize: blockSize, PIType: 1}, diskSize)
	network := relay.Start(t, target.Portal())
	return blkSite{site{r, target, r.LoginVhostBlk(target.Via(network.Addr()), "--queues", "2")}, network}
}

func (s blkSite) expectNoWarning(t *testing.T) {
	t.Helper()
	log, err := os.ReadFile(s.LogFile)
	if must(t, err); strings.Contains(string(log), "virtual machine dropped") || s.Stats().PIErrors != 0 || piFrom(s.rig) != "iserctl" {
		t.Errorf("PI starts in %q; %+v; the log has:\n%s", piFrom(s.rig), s.Stats(), log)
	}
}

// keepsExt4 needs a guest that was booted with this disk.
func (s blkSite) keepsExt4(t *testing.T, g *guest) {
	g.run(t, "modprobe -a virtio_blk ext4 && until [ -b /dev/vda ]; do sleep 0.2; done")
	g.expect(t, "4096 write back 0 1", "cd /sys/block/vda; cat queue/{logical_block_size,write_cache}; ls mq")
	if id := g.run(t, "cat /sys/block/vda/serial"); len(id) != 20 {
		t.Errorf("its ID is %q", id)
	}

	g.run(t, "dd if=/dev/urandom of=/dev/vda bs=64k count=3 oflag=direct && blkdiscard -f -l 64k /dev/vda && blkdiscard -f -z -o 64k -l 64k /dev/vda")
	discarded, zeroed, kept, zeros := s.target.Stored(15), s.target.Stored(31), s.target.Stored(32), make([]byte, 4096)
	if !bytes.Equal(discarded.Data(), zeros) || !bytes.Equal(zeroed.Data(), zeros) || bytes.Equal(kept.Data(), zeros) ||
		kept.Tuple() != (pi.Tuple{Guard: pi.Guard(kept.Data()), RefTag: 32}) || count(s.rig, s.Attachment).Writes != 3 {
		t.Errorf("the tuples are %+v, %+v and %+v, after %+v", discarded.Tuple(), zeroed.Tuple(), kept.Tuple(), count(s.rig, s.Attachment))
	}

	grow := func(size int64) {
		s.target.Grow(size)
		harness.Await(t, "the disk to grow", func() bool {
			s.rig.Must("rescan", s.Device)
			return g.run(t, "cat /sys/block/vda/size") == fmt.Sprint(size/512)
		})
	}
	grow(2 * diskSize)

	g.run(t, "mkdir ext4 && mkfs.ext4 -q /dev/vda && mount /dev/vda ext4 && head -c 300k /dev/urandom | tee kept >ext4/kept && truncate -s 8m ext4/load")
	g.load = "$TMPDIR/ext4/load --bssplit=4k/70:32k/30 --fallocate=none"
	g.underLoad(t, s.rig, s.Attachment, func() {
		s.hold(t, s.network)
		s.Kill()
		s.TakeOver(s.target.Via(s.network.Addr()), "--queues", "2", "--vhost-blk", s.Device)
		s.network.Release() // the dead process's writes reach the target now, too late
	})
	g.load = ""
	grow(3 * diskSize) // on the new connection
	g.run(t, "umount ext4 && e2fsck -fn /dev/vda && mount /dev/vda ext4 && cmp kept ext4/kept && umount ext4")
	g.expect(t, "write through", "cd /sys/block/vda; echo 'write through' >cache_type && cat cache_type")
	s.expectNoWarning(t)
}

func TestHeavyLibblkioUsesTheDisk(t *testing.T) {
	harness.Need(t, "cc")
	s := newBlkSite(t, 4096)
	files, program := strings.TrimSpace(harness.Start(t, exec.Command("../lab/libblkio")).Succeed().Stdout), s.rig.Path("blkio")
	harness.Tool(t, "cc", "-o", program, "testdata/blkio.c", "-I"+files+"/include", "-L"+files+"/lib", "-Wl,-rpath,"+files+"/lib", "-lblkio")
	if out := harness.Tool(t, program, s.Device); out != fmt.Sprintln(diskSize, 4096) {
		t.Errorf("it has printed %q", out)
	}
	if b := s.target.Stored(255); b.Data()[0] != 7 || b.Tuple() != (pi.Tuple{Guard: pi.Guard(b.Data()), RefTag: 255}) {
		t.Errorf("the last block starts with %d, and has %+v", b.Data()[0], b.Tuple())
	}
	s.expectNoWarning(t)
}
