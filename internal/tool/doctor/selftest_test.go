package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
)

const (
	// soft sorts before the adapter.
	soft       = deviceFolder + "/a_enx0a1b2c3d4e5f"
	adapterIP  = "192.0.2.7"
	adapterIP6 = "2001:db8::7"
	softIP     = "198.51.100.7"
)

// newSelfTest returns the exam of a machine with an adapter and a soft device.
func newSelfTest(t *testing.T, changes files, addrs map[string][]string) *exam {
	all := files{
		soft + "/ports/1/state": "4: ACTIVE", soft + "/ports/1/link_layer": "Ethernet", soft + "/parent": "eth0", soft + "/node_desc": "rxe",
		mlx + "/device/driver": "->../drivers/mlx5_core", mlx + "/drivers/mlx5_core/module/version": "24.10",
		mlx + "/device/vendor": "0x15b3", mlx + "/device/device": "0x1017", mlx + "/fw_ver": "16.35.2.1", mlx + "/board_id": "MT_0000000008",
		mlx + "/node_desc": "secret-host mlx5_0", mlx + "/node_guid": "248a:0703:004b:b0e0", mlx + "/ports/1/rate": "100 Gb/sec (4X EDR)",
		"/proc/self/maps": "7f00-7f01 r--p 0 08:01 12 /usr/lib/x86_64-linux-gnu/libibverbs.so.1.14.44.0",
	}
	maps.Copy(all, changes)
	e := newExam(t, all)
	e.needsRDMA = true
	e.linkAddrs = func(link string) (found []netip.Addr) {
		for _, text := range addrs[link] {
			found = append(found, netip.MustParseAddr(text))
		}
		return found
	}
	e.deviceAt = func(_ context.Context, addr string) string {
		if slices.Contains(addrs["eth0"], netip.MustParseAddrPort(addr).Addr().String()) {
			return strings.TrimPrefix(soft, deviceFolder+"/")
		}
		return "mlx5_0"
	}
	return e
}

var usualAddrs = map[string][]string{"ib0": {"fe80::7", adapterIP6, adapterIP}, "eth0": {softIP}}

func TestSelfTestPicksTheDeviceAndItsAddress(t *testing.T) {
	for _, tc := range []struct {
		device string
		files  files
		addrs  map[string][]string
		want   string
	}{
		{"", nil, usualAddrs, adapterIP},
		{"", files{mlx + "/ports/1/state": "1: DOWN"}, usualAddrs, softIP},
		{"", nil, map[string][]string{"eth0": {softIP}}, softIP},
		{"", nil, map[string][]string{"ib0": {"fe80::7", adapterIP6}}, adapterIP6},
		{"", nil, map[string][]string{"ib0": {"fe80::7"}}, "fe80::7%ib0"},
		{"a_enx0a1b2c3d4e5f", nil, usualAddrs, softIP},
		{"mlx5_0/1", nil, usualAddrs, adapterIP},
		{"eth0", nil, usualAddrs, softIP},
		{adapterIP6, nil, usualAddrs, adapterIP6},
		{"fe80::7", nil, usualAddrs, "fe80::7%ib0"},
	} {
		e := newSelfTest(t, tc.files, tc.addrs)
		e.Device = tc.device
		if _, err := e.prepareSelfTest(t.Context()); err != nil || e.adapter.addr.String() != tc.want {
			t.Errorf("%+v gave %v, %v", tc, e.adapter.addr, err)
		}
	}
}

func TestSelfTestSaysWhatItLacks(t *testing.T) {
	owner := func(name string) func(*exam) {
		return func(e *exam) { e.deviceAt = func(context.Context, string) string { return name } }
	}
	noCgo := func(e *exam) { e.hasRDMACore, e.loadRDMA = false, func() error { return errors.New("not built in") } }
	for _, tc := range []struct {
		device     string
		files      files
		with       func(*exam)
		addrs      map[string][]string
		code       exit.Code
		words, fix string
	}{
		{"", nil, noCgo, usualAddrs, exit.Transport, "built without", "CGO_ENABLED=1 make build"},
		{"", nil, func(e *exam) { e.root = t.TempDir() }, nil, exit.Transport, "no RDMA device", "modprobe rdma_rxe && rdma link add rxe_INTERFACE type rxe netdev INTERFACE"},
		{"mlx5_1", nil, nil, usualAddrs, exit.BadArgument, `"mlx5_1" is no RDMA device`, "rdma link"},
		{"192.0.2.8", nil, nil, usualAddrs, exit.BadArgument, "mlx5_0/1", "rdma link"},
		{"mlx5_0", nil, nil, nil, exit.Transport, "mlx5_0/1 (ib0) has no IP address", "ip address add ADDRESS/PREFIX dev ib0"},
		{"mlx5_0", files{mlx + "/device/net": gone}, nil, nil, exit.Transport, "no network interface", "modprobe ib_ipoib"},
		{"mlx5_0", files{mlx + "/ports/1/state": "2: INIT"}, nil, usualAddrs, exit.Transport, "no subnet manager", "systemctl start opensm"},
		{"mlx5_0", nil, owner(""), usualAddrs, exit.Transport, "cannot be opened", "apt-get install librdmacm1 ibverbs-providers"},
		{"mlx5_0", nil, owner("siw0"), usualAddrs, exit.Transport, "use siw0", "iserctl doctor --selftest --device=siw0"},
	} {
		e := newSelfTest(t, tc.files, tc.addrs)
		if e.Device = tc.device; tc.with != nil {
			tc.with(e)
		}
		report, err := e.prepareSelfTest(t.Context())
		i := slices.IndexFunc(report.Checks, func(f Finding) bool { return f.Status == Failed })
		if exit.CodeOf(err) != tc.code || i < 0 || report.Device != nil {
			t.Fatalf("%q gave %v and %+v", tc.words, err, report)
		}
		expect(t, report.Checks[i], Failed, tc.words, tc.fix)
	}
}

func TestSelfTestReportHasTheKindOfDeviceAndNotTheHost(t *testing.T) {
	for device, lines := range map[string][]string{
		"mlx5_0": {"kernel     6.12.0", "rdma-core  44.0", "device     mlx5_0/1 15b3:1017 MT_0000000008", "driver     mlx5_core 24.10",
			"firmware   16.35.2.1", "link       InfiniBand 100 Gb/sec (4X EDR)"},
		softIP: {"device     a_enxID/1", "driver     rxe", "link       RoCE"},
	} {
		e := newSelfTest(t, nil, usualAddrs)
		e.Device = device
		report, _ := e.prepareSelfTest(t.Context())
		text := report.Text(Finding.String)
		for _, line := range lines {
			if !strings.Contains(text, "\n"+line) {
				t.Errorf("no line has %q in\n%s", line, text)
			}
		}
		data, _ := json.Marshal(report)
		for _, private := range []string{adapterIP, softIP, "secret-host", "248a", "0a1b2c"} {
			if strings.Contains(text+string(data), private) {
				t.Errorf("%q is in\n%s%s", private, text, data)
			}
		}
	}
}
