package packaging

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// qemuPage returns the code blocks of that page. The replacements are pairs of old and new text.
func qemuPage(t *testing.T, replacements ...string) (blocks []string) {
	for _, block := range fencedBlock.FindAllStringSubmatch(readFile(t, "../../docs/qemu.md"), -1) {
		blocks = append(blocks, strings.NewReplacer(replacements...).Replace(block[2]))
	}
	if len(blocks) != 5 {
		t.Fatalf("the page has %d code blocks, and the tests run 5", len(blocks))
	}
	return blocks
}

func TestHeavyQemuGuideGivesAThinDiskThatOutlivesItsProcess(t *testing.T) {
	t.Parallel()
	harness.Need(t, "qemu-system-x86_64")
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 64<<20)
	socket, image, copied := r.Path("vm1.sock"), r.Path("vm1.qcow2"), r.Path("copy.qcow2")
	page := qemuPage(t, "iser://192.0.2.7/iqn.2003-01.com.example:disks/0", target.URL, "/run/vm1.sock", socket,
		"libvirt-qemu", strconv.Itoa(os.Getuid()), "vm1.qcow2", image, "copy.qcow2", copied, "sudo ", "")
	login, copying, machine, restart := page[0], page[1], page[2], page[4]
	iserctl := func(command string) { r.Must(strings.Fields(strings.TrimPrefix(command, "iserctl "))...) }
	allocated := func() int64 {
		var file syscall.Stat_t
		check(t, syscall.Stat(target.File, &file))
		return 512 * file.Blocks
	}

	iserctl(login)
	defer r.Must("logout", "--force", target.URL)
	harness.Tool(t, "qemu-img", "create", "-f", "qcow2", image, "64M")
	harness.Tool(t, "qemu-io", "-c", "write -P 7 8M 2M", image)
	if out := harness.Tool(t, "sh", "-ec", copying); !strings.Contains(strings.Join(strings.Fields(out), " "), "0x800000 0x200000") || allocated() > 3<<20 {
		t.Errorf("the LUN takes %d bytes, and its map is:\n%s", allocated(), out)
	}
	harness.Tool(t, "qemu-img", "compare", image, copied)

	cmd := exec.Command("sh", "-c", "exec "+strings.TrimSpace(machine)+" -S -nodefaults -display none -monitor stdio")
	monitor, err := cmd.StdinPipe()
	check(t, err)
	qemu := harness.Start(t, cmd)
	send := func(commands ...string) {
		for _, command := range commands {
			fmt.Fprintf(monitor, "qemu-io -d disk/virtio-backend \"%s\"\n", command)
		}
	}
	send("read -P 7 8M 2M", "write -P 0 8M 1M", "discard 9M 1M", "write -P 1 0 4k")
	if qemu.Await("the zeros to become holes", func() bool { return target.Stored(0).Data()[0] == 1 }); allocated() > 512<<10 {
		t.Errorf("the LUN still takes %d bytes", allocated())
	}

	iserctl(restart)
	send("write -P 2 0 4k")
	qemu.Await("a write after the restart", func() bool { return target.Stored(0).Data()[0] == 2 })

	check(t, syscall.Kill(r.List()[0].PID, syscall.SIGKILL))
	send("write -P 3 0 4k", "read -P 3 0 4k", "flush")
	r.Must("restore")
	fmt.Fprintln(monitor, "quit")
	if out := qemu.Succeed(); strings.Contains(out.Stdout+out.Stderr, "fail") || target.Stored(0).Data()[0] != 3 {
		t.Errorf("QEMU printed:\n%s%s", out.Stdout, out.Stderr)
	}
}

func TestHeavyLibvirtTakesTheGuidesDisk(t *testing.T) {
	t.Parallel()
	domain := harness.New(t).Path("vm1.xml")
	check(t, os.WriteFile(domain, []byte(`<domain type='test'><name>vm1</name><memory>1048576</memory><os><type>hvm</type></os>`+
		`<devices>`+qemuPage(t)[3]+`</devices></domain>`), 0o600))
	harness.Tool(t, "virt-xml-validate", domain, "domain")
	out := harness.Tool(t, "virsh", "--connect", "test:///default", "define "+domain+"; dumpxml vm1")
	for _, kept := range []string{"discard='unmap'", "detect_zeroes='unmap'", "transport='unix' socket='/run/vm1.sock'"} {
		if !strings.Contains(out, kept) {
			t.Errorf("libvirt has dropped %s:\n%s", kept, out)
		}
	}
}

func TestHeavyLibvirtTakesTheVhostBlkDisk(t *testing.T) {
	t.Parallel()
	_, xml, _ := strings.Cut(readFile(t, "../../docs/vhost-blk.md"), "```xml")
	xml, _, _ = strings.Cut(xml, "```")
	domain := harness.New(t).Path("vm1.xml")
	check(t, os.WriteFile(domain, []byte(`<domain type='test'><name>vm1</name><memory>1048576</memory><os><type>hvm</type></os>`+xml+`</domain>`), 0o600))
	harness.Tool(t, "virt-xml-validate", domain, "domain")
	out := harness.Tool(t, "virsh", "--connect", "test:///default", "define "+domain+"; dumpxml vm1")
	for _, kept := range []string{"type='vhostuser'", "mode='shared'", "reconnect enabled='yes'", "queues='4'"} {
		if !strings.Contains(out, kept) {
			t.Errorf("libvirt has dropped %s:\n%s", kept, out)
		}
	}
}
