package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// repairReport is what "scrub --repair-from --json" prints.
type repairReport struct {
	BadBlocks []struct {
		LBA    int64
		Repair string
	} `json:"bad_blocks"`
	Repair struct {
		Mended int `json:"blocks_mended"`
		Saved  string
	}
}

func parseRepair(t *testing.T, r harness.Result, code int) (report repairReport) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || r.Code != code {
		t.Fatalf("the repair exited %d, want %d; %v\n%.2000s%s", r.Code, code, err, r.Stdout, r.Stderr)
	}
	return report
}

// backedUp is a LUN full of data, and a file with the same.
type backedUp struct {
	*harness.Target
	data   []byte
	backup string
}

func newBackedUp(t *testing.T, r *harness.Rig, blocks int) *backedUp {
	b := &backedUp{data: harness.Random(1, blocks*512), backup: r.Path("backup.img")}
	image, tuples := r.Path("disk.img"), harness.NewProtected(harness.DefaultFormat, 0, b.data, 0x1234).Tuples
	for path, content := range map[string][]byte{image: b.data, image + ".protection": tuples, b.backup: b.data} {
		must(t, os.WriteFile(path, content, 0o600))
	}
	b.Target = r.Serve(image, harness.DefaultFormat, "--tcp-listen", "127.0.0.1:0")
	return b
}

func (b *backedUp) spoil(lba int64) harness.Block {
	block := b.Stored(lba)
	block[lba%512] ^= 0x40
	b.Store(lba, block)
	return block
}

func TestRepairMendsExactlyThe90BlocksThatTheBackupHas(t *testing.T) {
	for _, attached := range []bool{false, true} {
		t.Run(fmt.Sprint("attached=", attached), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			b := newBackedUp(t, r, 2048)
			// Five neighbours in every 100 blocks.
			backup, spoiled, stale := bytes.Clone(b.data), map[int64]harness.Block{}, map[int64]bool{}
			for i := range int64(100) {
				lba := i/5*100 + 22 + i%5
				if spoiled[lba], stale[lba] = b.spoil(lba), i%10 == 2; stale[lba] {
					backup[lba*512+300] ^= 1
				}
			}
			must(t, os.WriteFile(b.backup, backup, 0o600))

			var a *harness.Attachment
			var load *harness.Load
			if attached { // by another URL, and writing right up to the bad blocks
				a = r.LoginSocket(b.TCPURL(), "--queues", "2")
				client := a.Client()
				load = harness.StartLoad(t, 2, func(worker, round int) error {
					off, want, got := int64(round%20*100+14+13*worker)*512, harness.Random(byte(round), 4096), make([]byte, 4096)
					if _, err := client.WriteAt(want, off); err != nil {
						return err
					}
					copy(b.data[off:], want)
					if _, err := client.ReadAt(got, off); err != nil || !bytes.Equal(got, want) {
						return fmt.Errorf("the write at %d did not stay; error %v", off, err) //nolint:errorlint // it may be nil
					}
					return nil
				})
				load.AwaitProgress()
			}
			report := parseRepair(t, r.Run("scrub", b.URL, "--repair-from", b.backup, "--json"), 1)
			if attached {
				_, err := load.Stop()
				must(t, err)
				a.AwaitLog("lba=22", "blocks=2")
				a.Logout()
			}

			if report.Repair.Mended != 90 {
				t.Errorf("%d blocks were mended", report.Repair.Mended)
			}
			for _, found := range report.BadBlocks {
				if want := map[bool]string{false: "mended", true: "copy_differs"}[stale[found.LBA]]; spoiled[found.LBA] != nil && found.Repair != want {
					t.Errorf("LBA %d: %s, want %s", found.LBA, found.Repair, want)
				}
			}
			saved := readSaved(t, report.Repair.Saved)
			for lba, block := range spoiled {
				if stale[lba] {
					copy(b.data[lba*512:], block.Data())
				} else if !bytes.Equal(saved[lba], block.Data()) {
					t.Errorf("the bad bytes of LBA %d were not saved", lba)
				}
				if now := b.Stored(lba).Tuple(); now != block.Tuple() {
					t.Errorf("the tuple of LBA %d is %+v, and was %+v", lba, now, block.Tuple())
				}
			}
			if image, _ := os.ReadFile(b.File); !bytes.Equal(image, b.data) {
				t.Error("the LUN has other data than it should")
			}
			if left := harness.ParseScrub(t, r.Run("scrub", b.URL, "--json"), 1).BadBlocks; len(left) != 10 {
				t.Errorf("these are left: %v", left)
			}
			if left := repairSessionFiles(r); left != nil {
				t.Errorf("the repair left %v", left)
			}
		})
	}
}

func TestRepairGoesThroughAGuestsAttachment(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	b := newBackedUp(t, r, 64)
	b.spoil(8)
	a := r.LoginVhost(b.URL)
	guest, err := vhostclient.Dial(a.Device)
	must(t, err)
	defer guest.Close()
	got := make([]byte, 512)
	if guest.Read(8, 512, got, nil) == nil {
		t.Error("the guest has read the bad block")
	}
	r.Must("scrub", a.Device, "--repair-from", b.backup)
	a.AwaitLog("lba=8", "blocks=1")
	if err := guest.Read(8, 512, got, nil); err != nil || !bytes.Equal(got, b.data[8*512:][:512]) {
		t.Errorf("the guest reads other data, or fails with %v", err)
	}
}

func TestRepairRefusesToWriteBehindASecondWriter(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	b := newBackedUp(t, r, 64)
	bad := b.spoil(8)
	first, second := r.LoginSocket(b.URL), r.LoginVhost(b.TCPURL(), "--force")
	got := r.Run("scrub", first.Device, "--repair-from", b.backup)
	if got.Code != 28 || !strings.Contains(got.Stderr, first.Device) || !strings.Contains(got.Stderr, second.Device) || !bytes.Equal(b.Stored(8), bad) {
		t.Errorf("the repair has written, or ended with %+v", got)
	}
	second.Logout()
	r.Must("scrub", first.Device, "--repair-from", b.backup)
}

func readSaved(t *testing.T, path string) map[int64][]byte {
	text, err := os.ReadFile(path)
	must(t, err)
	saved := map[int64][]byte{}
	for line := range bytes.Lines(text) {
		var block struct {
			LBA  int64
			Data []byte
		}
		must(t, json.Unmarshal(line, &block))
		saved[block.LBA] = block.Data
	}
	return saved
}

func repairSessionFiles(r *harness.Rig) (files []string) {
	for _, file := range sessionFiles(r) {
		if strings.HasSuffix(file, ".sessions") {
			files = append(files, file)
		}
	}
	return files
}

// The network holds the repair's write, and lets it go after a login has written the block anew.
func TestTheWriteOfARepairNeverLandsAfterThoseOfALogin(t *testing.T) {
	for _, dies := range []bool{false, true} {
		t.Run(fmt.Sprint("dies=", dies), func(t *testing.T) {
			t.Parallel()
			r := harness.New(t)
			b := newBackedUp(t, r, 64)
			b.spoil(8)
			b.spoil(40)
			network := startTrap(t, b.TCPURL(), b.data[8*512:][:32])
			repair := r.Start("scrub", network.url, "--repair-from", b.backup, "--json")
			repair.Await("the repair's write", network.sprung.Load)
			if dies {
				repair.Kill()
			}

			a, fresh := r.LoginSocket(b.TCPURL()), harness.Random(2, 512)
			a.Open().Write(8*512, fresh)
			network.release()
			if !dies { // it goes on through the attachment
				if got := parseRepair(t, repair.Wait(), 0).BadBlocks; len(got) != 2 || got[1].Repair != "mended" {
					t.Errorf("got %+v", got)
				}
			}
			a.Open().Expect(8*512, fresh)
			a.Logout()
			if left := repairSessionFiles(r); left != nil {
				t.Errorf("the login left %v", left)
			}
		})
	}
}

// A trap forwards TCP, and holds back the first data for the target that has its bait. The
// target's end of that connection stays open, whatever becomes of the initiator.
type trap struct {
	url    string
	sprung atomic.Bool
	// release delivers the data, and returns when the target has hung up.
	release func()
}

func startTrap(t *testing.T, url string, bait []byte) *trap {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	portal, released, delivered := strings.Split(url, "/")[2], make(chan struct{}), make(chan struct{})
	open := sync.OnceFunc(func() { close(released) })
	p := &trap{url: strings.Replace(url, portal, listener.Addr().String(), 1), release: func() {
		open()
		<-delivered
	}}
	t.Cleanup(func() {
		open()
		listener.Close()
	})
	serve := func(initiator net.Conn) {
		target, err := net.Dial("tcp", portal)
		if err != nil {
			initiator.Close()
			return
		}
		defer target.Close()
		hungUp := make(chan struct{})
		go func() {
			_, _ = io.Copy(initiator, target)
			initiator.Close()
			_, _ = io.Copy(io.Discard, target)
			close(hungUp)
		}()
		for buf, n := make([]byte, 64<<10), 0; err == nil; {
			if n, err = initiator.Read(buf); bytes.Contains(buf[:n], bait) && !p.sprung.Swap(true) {
				defer close(delivered)
				<-released
			}
			_, _ = target.Write(buf[:n])
		}
		_ = target.(*net.TCPConn).CloseWrite()
		<-hungUp
	}
	go func() {
		for initiator, err := listener.Accept(); err == nil; initiator, err = listener.Accept() {
			go serve(initiator)
		}
	}()
	return p
}
