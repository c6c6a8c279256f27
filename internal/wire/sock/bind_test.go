package sock

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

var binds = map[string]string{
	"eth0.100": "eth0.100", "192.0.2.1": "192.0.2.1", "[2001:DB8::1]": "2001:db8::1", "::ffff:192.0.2.1": "192.0.2.1", "fe80::1%ib0": "fe80::1%ib0",
	"": "", "192.0.2.300": "", "192.0.2.1:860": "", "192.0.2.1/24": "", "0.0.0.0": "", "::": "", "ff02::1": "", "[eth0]": "", "a b": "",
	"sixteen-letters-": "", "fe80::1%\x1b": "",
}

func TestBindHasOneSpelling(t *testing.T) {
	for text, want := range binds {
		if got, err := ParseBind(text); got != want || (err != nil) != (want == "") {
			t.Errorf("ParseBind(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzParseBind(f *testing.F) {
	for text := range binds {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if bind, err := ParseBind(text); err == nil {
			if again, _ := ParseBind(bind); again != bind || strings.ContainsAny(bind, " &?@/") {
				t.Fatalf("%q reads back as %q", bind, again)
			}
		}
	})
}

// inOwnNetwork reports whether the test has a network namespace of its own. If not, it has run again in one.
func inOwnNetwork(t *testing.T) bool {
	const marker = "SOCK_TEST_NAMESPACE"
	if os.Getenv(marker) != "" {
		return true
	}
	if err := exec.Command("unshare", "--map-root-user", "--net", "true").Run(); err != nil {
		t.Skipf("this user can have no network namespace: %v", err)
	}
	again := exec.Command("unshare", "--map-root-user", "--net", os.Args[0], "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), marker+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin", "GORACE=atexit_sleep_ms=0")
	if out, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func ip(t *testing.T, commands ...string) {
	t.Helper()
	batch := exec.Command("ip", "-batch", "-")
	batch.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := batch.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// addPort makes an interface on whose link 192.0.2.99 needs no ARP.
func addPort(t *testing.T, name, address string) {
	ip(t, "link add "+name+" type veth peer name far"+name, "link set "+name+" up", "link set far"+name+" up",
		"address add "+address+"/24 dev "+name, "neighbour add 192.0.2.99 lladdr 02:00:00:00:00:99 dev "+name)
}

func bytesSent(t *testing.T, name string) int {
	table, err := os.ReadFile("/proc/net/dev")
	if err != nil {
		t.Fatal(err)
	}
	_, row, _ := strings.Cut(string(table), " "+name+":")
	n, _ := strconv.Atoi(strings.Fields(row)[8])
	return n
}

func TestTwoPortsInOneSubnetEachCarryTheirOwn(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	addPort(t, "p0", "192.0.2.1")
	addPort(t, "p1", "192.0.2.2")
	ip(t, "link set lo up", "address add 198.51.100.1/32 dev lo")
	for bind, want := range map[string]struct{ port, source string }{
		"": {"p0", "192.0.2.1"}, "p0": {"p0", "192.0.2.1"}, "p1": {"p1", "192.0.2.2"}, "192.0.2.2": {"p1", "192.0.2.2"},
		"198.51.100.1": {"p0", "198.51.100.1"}, // a routed host's address is on no port
	} {
		conn, err := Dial(t.Context(), net.Dialer{}, "udp", "192.0.2.99:9", bind)
		if err != nil {
			t.Fatalf("bind %q: %v", bind, err)
		}
		const size = 20000 // far above the chatter of IPv6
		before := bytesSent(t, want.port)
		_, err = conn.Write(make([]byte, size))
		if sent := bytesSent(t, want.port) - before; err != nil || sent < size || !strings.HasPrefix(conn.LocalAddr().String(), want.source+":") {
			t.Errorf("bind %q: %d bytes left by %s, from %v (%v)", bind, sent, want.port, conn.LocalAddr(), err)
		}
		conn.Close()
	}
}

func TestBindIsLookedUpAtEachDial(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	expect := func(bind, to, want string) {
		t.Helper()
		from, err := Source(t.Context(), netip.MustParseAddr(to), bind)
		if got := from.String(); err == nil && got != want || err != nil && (!errors.Is(err, ErrBind) || err.Error() != "cannot bind to "+bind+": "+want) {
			t.Errorf("from %s to %s: got %s, %v; want %s", bind, to, got, err, want)
		}
	}
	addPort(t, "p0", "192.0.2.1")
	expect("p1", "192.0.2.99", "there is no such interface")
	expect("192.0.2.2", "192.0.2.99", "no interface has that address")
	addPort(t, "p1", "192.0.2.2")
	expect("p1", "192.0.2.99", "192.0.2.2")
	expect("192.0.2.2", "2001:db8::1", "bind is an IPv4 address, but the portal's is IPv6")
	ip(t, "address del 192.0.2.2/24 dev p1")
	expect("p1", "192.0.2.99", "the interface has no IPv4 address")
	ip(t, "address add 192.0.2.3/24 dev p1")
	expect("p1", "192.0.2.99", "192.0.2.3")
	ip(t, "link set p1 down")
	expect("192.0.2.3", "192.0.2.99", "the interface p1 is down")
}
