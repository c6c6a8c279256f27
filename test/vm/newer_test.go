package vm

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func TestHeavyQEMU10GuestOutlivesOurProcess(t *testing.T) {
	s := site{rig: harness.New(t)}
	s.target = s.rig.StartTarget(harness.DefaultFormat, diskSize)
	network := relay.Start(t, s.target.Portal())
	url := s.target.Via(network.Addr())
	s.Attachment = s.rig.LoginVhost(url, "--queues", "2")
	blk := newBlkSite(t, 4096)
	g := boot(t, "7", s.Device+protectedDisk, blk.Device+blkDisk)
	login := func() { s.TakeOver(url, "--queues", "2", "--vhost-scsi", s.Device) }

	t.Run("an application's tuple reaches the medium", func(t *testing.T) {
		const fio = "$LAB/newer fio --name=own --filename=/dev/${disk[0]} --thread --ioengine=io_uring --direct=1 --bs=4k --size=64k " +
			"--md_per_io_size=64 --pi_act=0 --pi_chk=GUARD,REFTAG,APPTAG --apptag_mask=0xffff "
		g.run(t, fio+"--rw=write --apptag=0x1234")
		for lba := range int64(128) {
			if tuple := s.target.Stored(lba).Tuple(); tuple.AppTag != 0x1234 || tuple.RefTag != uint32(lba) {
				t.Fatalf("LBA %d has %+v", lba, tuple)
			}
		}
		g.run(t, fio+"--rw=read --apptag=0x1234")
	})

	t.Run("it lives through kill -9, restart and logout", func(t *testing.T) {
		kill := func() {
			s.Kill()
			login()
		}
		killWithOpenCommands := func() {
			s.hold(t, network)
			kill()
			network.Release() // the dead process's writes reach the target now, too late
		}
		restart := func() { s.rig.Must("restart", s.Device) }
		logout := func() {
			s.Logout()
			login()
		}
		g.underLoad(t, s.rig, s.Attachment, killWithOpenCommands, restart, kill, killWithOpenCommands, restart, kill, logout)
	})

	t.Run("lost writes fail one fsync", func(t *testing.T) {
		const write = "dd if=/dev/urandom of=/dev/${disk[0]} count=1 oflag=direct conv=fsync"
		s.KillAfterALoss()
		login()
		g.refused(t, "fsync failed", "taskset 1 "+write)
		g.run(t, "taskset 2 "+write) // the other queue does not hear of it again
	})

	t.Run("a virtio-blk disk keeps ext4 through kill -9", func(t *testing.T) { blk.keepsExt4(t, g) })

	t.Run("a second QEMU is turned away", func(t *testing.T) {
		if r := harness.Start(t, firmware("7", s.Device+protectedDisk, sharedMemory...)).Wait(); r.Code == 0 {
			t.Errorf("it has run: %s", r.Stderr)
		}
		s.AwaitLog("level=warning", "socket;")
		g.run(t, "dd if=/dev/${disk[0]} of=/dev/null count=1 iflag=direct")
	})
}
