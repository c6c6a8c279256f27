package openiscsi

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
)

// least is the smallest record. What follows it begins on line 3.
const least = "node.name = iqn.2026-01.com.example:t\nnode.conn[0].address = 192.0.2.7\n"

const alice = "node.session.auth.username = alice\nnode.session.auth.password = hunter2\n"

func mustDecode(t *testing.T, text string) Node {
	t.Helper()
	n, err := decode("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// sample returns a record that iscsiadm wrote.
func sample(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestRecordOfIscsiadmLosesNothing(t *testing.T) {
	want := connect.Options{
		URL:      connect.URL{Scheme: "iscsi", Portal: "[2001:db8::1]:3260", Target: "iqn.2026-01.com.example:old"},
		Provider: "auto", PI: "auto", Queues: 1, Depth: 32,
		RecoveryTimeout: 2 * time.Minute, LoginTimeout: 30 * time.Second, PingInterval: 5 * time.Second, PingTimeout: 5 * time.Second,
	}
	if n := mustDecode(t, sample(t, "tcp-2.1.8")); !reflect.DeepEqual(n.Options, want) || n.Remarks != nil || n.AtBoot() {
		t.Errorf("got %+v", n)
	}
}

func TestRecordMeansTheSameHoweverItWasSaved(t *testing.T) {
	text := sample(t, "iser-2.1.8")
	want := mustDecode(t, text).Options
	if u := want.URL; u.String() != "iser://192.0.2.7:3260/iqn.2026-01.com.example:disks/0" || u.CHAP.Secret.Reveal() != "hunter2 #of=alice" {
		t.Fatalf("got %v with the secret %q", u, u.CHAP.Secret.Reveal())
	}
	for name, variant := range map[string]string{
		"CRLF and a mark":   "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"),
		"no spaces":         strings.ReplaceAll(text, " = ", "="),
		"many spaces":       strings.NewReplacer(" = ", " \t=\t ", "\n", " \t\n\n  ").Replace(text),
		"comments":          strings.NewReplacer("= 32\n", "= 32 # was 64\n# node.session.queue_depth = 64\n", "= iser\n", "= iser\t#\n").Replace(text),
		"quotes":            strings.NewReplacer("= iser", `= "iser"`, "= 32\n", "= '32' # x\n").Replace(text),
		"capitals":          strings.NewReplacer("= iser", "= iSER", "= None", "= NONE").Replace(text),
		"unset values":      text + "iface.initiatorname = <empty>\niface.hwaddress =\n",
		"a value set again": "node.session.queue_depth = 8\n" + text,
	} {
		if n := mustDecode(t, variant); !reflect.DeepEqual(n.Options, want) || len(n.Remarks) != 1 {
			t.Errorf("%s: got %+v", name, n)
		}
	}
}

func TestWhatDoesNotCarryOverIsNamedWithItsLine(t *testing.T) {
	for lines, want := range map[string]string{
		"node.session.auth.pasword = hunter2":                                   "f:3: node.session.auth.pasword is an unknown key",
		"iface.mtu = 9000":                                                      "f:3: iface.mtu = 9000 does not carry over",
		"node.session.scan = manual":                                            "f:3: node.session.scan = manual does not carry over",
		"node.session.err_timeo.abort_timeout = 0":                              "f:3: node.session.err_timeo.abort_timeout = 0 does not",
		"iface.transport_name = bnx2i":                                          "f:3: iface.transport_name = bnx2i does not carry over",
		"node.session.queue_depth = 1024":                                       "f:3: node.session.queue_depth = 1024 becomes 119",
		"node.session.timeo.replacement_timeout = -1":                           "becomes a year",
		"node.startup = onboot":                                                 "f:3: node.startup = onboot becomes automatic",
		"iface.transport_name = iser\nnode.conn[0].iscsi.HeaderDigest = CRC32C": "f:4: node.conn[0].iscsi.HeaderDigest does not carry over",
	} {
		n := mustDecode(t, least+lines)
		if got := fmt.Sprint(n.Remarks); len(n.Remarks) != 1 || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %s", lines, got)
		}
	}
}

func TestBadRecordIsRefusedWithItsLineAndWithoutItsSecret(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "f: node.name is missing",
		"node.name = t":                     "f: node.conn[0].address must be",
		"node.name = \xff":                  "f:1: node.name is not UTF-8",
		least + "node.name=u":               "f:3: node.name has another value on line 1",
		least + "node.conn[0].port = 65536": "f:3: node.conn[0].port must be from 1 to 65535",
		"node.name = t\nhunter2":            "f:2: want key = value",
		least + alice + "node.session.auth.username_in = b":                                          "f:5: node.session.auth.username_in is set, but",
		least + alice + "node.session.auth.password_in = b":                                          "f:5: node.session.auth.password_in is set, but",
		least + "node.session.auth.username_in = b\nnode.session.auth.password_in = hunter2":         "f:3: node.session.auth.username_in is for mutual",
		least + "iface.transport_name = isr":                                                         "f:3: iface.transport_name takes only",
		least + alice + "node.session.auth.password = ********":                                      "f:5: node.session.auth.password is masked",
		least + alice + "node.session.auth.username_in = b\nnode.session.auth.password_in = hunter2": "f:6: node.session.auth.password_in is refused",
	} {
		if _, err := decode("f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

// The readings are those of idbm_recinfo_config, idbm_rec_update_param and iscsi_setup_authentication.
func TestSloppyRecordMeansWhatItMeantToOpenISCSI(t *testing.T) {
	for sloppy, clean := range map[string]string{
		"hunter2":                                             "",
		"node.session.auth.password hunter2=":                 "",
		"node.startup = hunter2":                              "",
		"node.startup = manual,automatic":                     "",
		"node.conn[0].iscsi.DataDigest = Yes":                 "",
		"node.session.nr_sessions = -1":                       "",
		"node.session.auth.password = hunter2":                "",
		"node.session.auth.username = alice":                  "",
		"node.session.queue_depth = 1k":                       "node.session.queue_depth = 1",
		"node.session.timeo.replacement_timeout = 4294967295": "node.session.timeo.replacement_timeout = -1",
		alice + "node.session.auth.chap_algs = SHA512,SHA1":   alice + "node.session.auth.chap_algs = SHA1",
	} {
		got, want := mustDecode(t, least+sloppy), mustDecode(t, least+clean)
		if said := fmt.Sprint(got.Remarks); !reflect.DeepEqual(got.Options, want.Options) || got.AtBoot() || !strings.HasPrefix(said, "[f:") || strings.Contains(said, "hunter2") {
			t.Errorf("%q: got %+v", sloppy, got)
		}
	}
}

func TestZeroTurnsPingsOff(t *testing.T) {
	for _, tc := range []struct {
		interval, timeout string
		want              time.Duration
		says              string
	}{
		{"0", "", connect.PingOff, "[]"},
		{"0", "0", connect.PingOff, "[]"},
		{"-1", "", connect.PingOff, "[]"},
		// open-iscsi puts its default in the place of a lone 0 (usr/initiator.c), and goes on pinging.
		{"0", "5", connect.PingOff, "although open-iscsi"},
		{"7", "0", 7 * time.Second, "the default applies"},
		{"", "0", 0, "the default applies"},
	} {
		n := mustDecode(t, least+keyPingInterval+" = "+tc.interval+"\n"+keyPingTimeout+" = "+tc.timeout)
		if n.Options.PingInterval != tc.want || !strings.Contains(fmt.Sprint(n.Remarks), tc.says) {
			t.Errorf("%+v: got %+v", tc, n)
		}
	}
}

func TestIfaceBecomesTheBind(t *testing.T) {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 0xab}
	interfaces = func() ([]net.Interface, error) {
		return []net.Interface{{Name: "lo"}, {Name: "eth7", HardwareAddr: mac}, {Name: "eth7.5", HardwareAddr: mac}}, nil
	}
	defer func() { interfaces = net.Interfaces }()
	const name, ip = "\niface.net_ifacename = eth1", "\niface.ipaddress = 192.0.2.1"
	for lines, want := range map[string]string{
		ip:        "192.0.2.1 0",
		ip + name: "eth1 0",
		"iface.hwaddress = 02:00:00:00:00:AB" + name:                    "eth7 0",
		"iface.hwaddress = 02:00:00:00:00:01" + name:                    "eth1 1",
		"iface.hwaddress = default\niface.net_ifacename = default" + ip: "192.0.2.1 0",
		"iface.ipaddress = 2001:db8::1":                                 " 1",
		"iface.net_ifacename = a&b":                                     " 1",
	} {
		if n := mustDecode(t, least+lines); fmt.Sprint(n.Options.URL.Bind, " ", len(n.Remarks)) != want {
			t.Errorf("%q: got %q with %q", lines, n.Options.URL.Bind, n.Remarks)
		}
	}
}

func TestFolderShowsWhetherAHashIsPartOfTheName(t *testing.T) {
	for _, name := range []string{"disk #2", "disk"} {
		n, err := decode("nodes/"+name+"/192.0.2.7,3260", []byte("node.name = disk #2\nnode.conn[0].address = 192.0.2.7"))
		if err != nil || n.Options.URL.Target != name {
			t.Errorf("got %q and %v, want %q", n.Options.URL.Target, err, name)
		}
	}
}

func TestLinkLocalAddressGetsTheInterfaceAsItsZone(t *testing.T) {
	n := mustDecode(t, "node.name = t\nnode.conn[0].address = fe80::1\niface.net_ifacename = eth0.100")
	if n.Options.URL.Portal != "[fe80::1%eth0.100]:3260" || n.Remarks != nil {
		t.Errorf("got %+v", n)
	}
}

func TestListsSettleOnTheBestThatTheTargetTakes(t *testing.T) {
	const header, data = "node.conn[0].iscsi.HeaderDigest = ", "\nnode.conn[0].iscsi.DataDigest = "
	for _, tc := range []struct {
		lines        string
		header, data bool // what the target has
		want         string
	}{
		{header + "CRC32C,None" + data + "CRC32C,None", true, true, "header_digest=crc32c&data_digest=crc32c"},
		{header + "CRC32C,None" + data + "CRC32C,None", true, false, "header_digest=crc32c"},
		{header + "CRC32C,None" + data + "CRC32C,None", false, true, "data_digest=crc32c"},
		{header + "CRC32C,None" + data + "CRC32C,None", false, false, ""},
		{header + "None,CRC32C", true, true, ""},
		{header + "CRC32C" + data + "CRC32C,None", false, true, tcp.ErrDigestDeclined.Error()},
		{alice + "node.session.auth.chap_algs = SHA3-256,SHA256,MD5", false, false, "auth=sha-256"},
		{alice + "node.session.auth.chap_algs = SHA3-256", false, false, iscsi.ErrNoCHAPHash.Error()},
		{"node.session.auth.chap_algs = SHA3-256", false, false, ""},
	} {
		n := mustDecode(t, least+tc.lines)
		err := n.Negotiate(func(o connect.Options) error {
			if o.URL.Auth == chap.SHA3 {
				return iscsi.ErrNoCHAPHash
			} else if o.URL.HeaderDigest && !tc.header || o.URL.DataDigest && !tc.data {
				return tcp.ErrDigestDeclined
			}
			return nil
		})
		_, got, _ := strings.Cut(n.Options.URL.Shareable(), "?")
		if err != nil {
			got = err.Error()
		}
		if got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestNameStaysOneWordInTheCommandForIscsiadm(t *testing.T) {
	for _, name := range []string{"iqn.2026-01.com.example:t", `a b/"c" $(echo d) 100%`, "it's\x1b[2J\\n é"} {
		n := mustDecode(t, "node.conn[0].address = ::1\nnode.startup = automatic\nnode.conn[0].startup = automatic\nnode.name = "+name)
		command := n.ManualCommand()
		got, err := exec.Command("bash", "-c", `iscsiadm() { printf '%s|' "$@"; }; `+command).Output()
		want := "-m|node|-T|" + name + "|-p|[::1]:3260|-o|update|-n|node.startup|-v|manual|-n|node.conn[0].startup|-v|manual|"
		if err != nil || string(got) != want || printable.Line(command) != command {
			t.Errorf("%q ran as %q, %v", command, got, err)
		}
	}
}

func TestReadFindsBothLayoutsOnceAndGoesOnPastBadFiles(t *testing.T) {
	root := t.TempDir()
	for path, text := range map[string]string{
		"iscsid.conf":                          "node.startup = manual",
		"nodes/a/192.0.2.7,3260":               least,
		"nodes/a/192.0.2.7,3260~":              "an editor's copy",
		"nodes/b/192.0.2.7,3260,1/default":     "\x00",
		"nodes/c/d e/192.0.2.7,3260,1/default": least,
	} {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("nodes/c", root+"/link"); err != nil {
		t.Fatal(err)
	}
	nodes, problems := Read(root+"/link", root, root+"/missing")
	var got []string
	for _, n := range nodes {
		got = append(got, n.Path)
	}
	want := "[/link/d e/192.0.2.7,3260,1/default /nodes/a/192.0.2.7,3260] " +
		"[/nodes/b/192.0.2.7,3260,1/default:1: want key = value, or # and a comment stat /missing: no such file or directory]"
	if got := strings.ReplaceAll(fmt.Sprint(got, problems), root, ""); got != want {
		t.Errorf("got %s", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(sample(f, "iser-2.1.8"))
	f.Add(least + alice + "node.startup = onboot # x\r\nnode.conn[0].iscsi.HeaderDigest = CRC32C,None")
	f.Fuzz(func(t *testing.T, text string) {
		n, err := decode("f", []byte(text))
		if err != nil {
			return
		}
		u := n.Options.URL
		if again, err := connect.ParseURL(u.Shareable()); err != nil || again.Target != u.Target || again.Portal != u.Portal {
			t.Errorf("%s came back as %v, %v", u.Shareable(), again, err)
		}
		if command := n.ManualCommand(); printable.Line(command) != command {
			t.Errorf("the command is %q", command)
		}
	})
}
