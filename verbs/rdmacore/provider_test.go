//go:build cgo

package rdmacore

import (
	"context"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// eachMode runs f on the stand-in, where the race detector can watch. The guest's
// tests show what real drivers do.
func eachMode(t *testing.T, f func(*testing.T, Provider)) {
	for name, p := range map[string]Provider{
		"window": {}, "per-io": {Registration: PerIO}, "standing": {Registration: Standing}, "signature-key": {PIOffload: true},
	} {
		t.Run(name, func(t *testing.T) {
			useStandIn(t)
			f(t, p)
		})
	}
}

func TestConformance(t *testing.T) {
	eachMode(t, func(t *testing.T, p Provider) {
		verbstest.Options{NoFilled: true, NoTags: p.Registration == PerIO, StandingKey: p.Registration == Standing}.Run(t, p, anywhere)
	})
}

func TestDiskWorksAndSteadyIOMakesNoAllocation(t *testing.T) {
	eachMode(t, func(t *testing.T, p Provider) {
		tgt := startTarget(t, p, anywhere)
		for _, mode := range []lun.PIMode{lun.PIRequire, lun.PIOff} {
			disk := mustOpenDisk(t, p, tgt, mode)
			must(t, load(disk, briefly))
			if n := steadyAllocations(t, disk); n != 0 {
				t.Errorf("PI mode %d: a write and a read make %v allocations", mode, n)
			}
		}
	})
}

func TestLostPeerLeavesNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, p Provider) {
		tgt := startTarget(t, p, anywhere)
		breakUnderLoad(t, mustOpenDisk(t, p, tgt, lun.PIRequire), func() { tgt.Close() })
	})
}

func TestKeyDiesWithItsUse(t *testing.T) {
	useStandIn(t)
	for _, ends := range [][]ending{{byUs}, {byPeer}, {byPeer, byUs}} {
		keyDiesWithItsUse(t, Provider{}, anywhere, ends...)
		keyDiesWithItsUse(t, Provider{PIOffload: true}, anywhere, ends...)
	}
	keyDiesWithItsUse(t, Provider{Registration: PerIO}, anywhere, byUs)
}

func TestWindowIsReplacedWhereThePeerMightInvalidateItToo(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, Provider{}, anywhere)
	before := s.counts()["-window"]
	for i, how := range []ending{byUs, byPeer, byUs, byPeer} {
		r, w := p.initiator.Register(0, verbstest.Sink(p.arena[:8]))
		p.respond(r, w, how)
		if got, want := s.counts()["-window"]-before, i/2; got != want {
			t.Errorf("after use %d, %d windows were replaced, want %d", i, got, want)
		}
	}
}

func TestArenaIsPinnedOnlyOnceItIsUsed(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, Provider{}, anywhere)
	before := s.counts()["+mr"]
	for i, buf := range [][]byte{make([]byte, 8), p.arena[:8], p.arena[8:]} {
		r, _ := p.initiator.Map(0, verbstest.Sink(buf))
		r.Finish()
		if got := s.counts()["+mr"] - before; got != min(i, 1) {
			t.Errorf("after mapping %d, %d registrations were added", i, got)
		}
	}
}

// The soft iWARP driver completes a Send while the Read before it has no data yet.
func TestReadIsOverOnlyWithItsOwnCompletion(t *testing.T) {
	useStandIn(t).inject("late read")
	p := newPair(t, Provider{Registration: PerIO}, anywhere)
	data, buf := verbstest.Pattern(100), make([]byte, 100)
	_, w := p.initiator.Register(0, verbstest.Source(data))
	r, _ := p.target.Register(0, verbstest.Sink(buf))
	p.target.Do(verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base},
		verbstest.Send(nil), verbs.WR{Op: verbs.OpInvalidate, Region: r, Signal: true, ID: 1})
	p.target.WantCompleted(1)
	if status := r.Finish(); status.Filled != len(data) || !slices.Equal(buf, data) {
		t.Errorf("the Read completed with %+v and % x", status, buf)
	}
}

// The invalidation is ours to do, so the device must be given its fence.
func TestFenceHoldsBackALaterSend(t *testing.T) {
	s := useStandIn(t)
	s.inject("late read")
	p := newPair(t, Provider{Registration: PerIO}, anywhere)
	_, w := p.initiator.Register(0, verbstest.Source(verbstest.Pattern(100)))
	r, _ := p.target.Register(0, verbstest.Sink(make([]byte, 100)))
	p.target.Do(verbs.WR{Op: verbs.OpRead, Region: r, RemoteKey: w.Key, RemoteAddr: w.Base},
		verbs.WR{Op: verbs.OpInvalidate, Region: r, Fence: true}, verbstest.Send(nil))
	p.initiator.NextMessage()
	if s.counts()["=late read"] > 0 {
		t.Error("the Send overtook the Read")
	}
}

func TestMoreThanTheSendQueueEndsTheLink(t *testing.T) {
	useStandIn(t)
	p := newPair(t, Provider{}, anywhere)
	wantError(t, p.initiator.Post(slices.Repeat([]verbs.WR{verbstest.Send(nil)}, 18)), nil, "more than 16 requests")
}

// connect makes a connection and sends a message, and returns the first error.
func connect(t *testing.T, p Provider) error {
	ctx, cancel := context.WithTimeout(t.Context(), verbstest.Patience)
	defer cancel()
	near, far := newTestEnd(ctx), newTestEnd(ctx)
	defer near.close()
	defer far.close()
	if err := p.loopBack(ctx, netip.IPv6Loopback(), near, far); err != nil {
		return err
	}
	return near.do(verbs.WR{Op: verbs.OpSend, Signal: true})
}

func TestEveryFailedCallIsNamedAndLeavesNothing(t *testing.T) {
	for _, call := range []string{
		"rdma_create_id", "rdma_bind_addr", "rdma_listen", "rdma_resolve_addr", "rdma_resolve_route", "ibv_query_device",
		"ibv_open_device", "ibv_alloc_pd", "ibv_reg_mr", "ibv_create_comp_channel", "ibv_create_cq", "ibv_create_qp",
		"rdma_init_qp_attr", "ibv_modify_qp", "ibv_alloc_mw", "post_recv", "rdma_connect", "rdma_accept", "rdma_establish", "post_send",
	} {
		t.Run(call, func(t *testing.T) {
			useStandIn(t).inject(call)
			setDevices(t, "4: ACTIVE")
			wantError(t, connect(t, Provider{Registration: Window}), nil, call)
		})
	}
}

// setDevices stands in for sysfs, with a port in each state.
func setDevices(t *testing.T, states ...string) {
	old := deviceFolder
	t.Cleanup(func() { deviceFolder = old })
	deviceFolder = t.TempDir()
	for i, state := range states {
		port := filepath.Join(deviceFolder, "dev0", "ports", string(rune('1'+i)))
		must(t, os.MkdirAll(port, 0o700))
		must(t, os.WriteFile(filepath.Join(port, "state"), []byte(state), 0o600))
	}
}

func TestResolveNamesTheCauseAndTheFix(t *testing.T) {
	for _, tc := range []struct {
		fault string
		ports []string
		kind  error
		says  []string
	}{
		{"rdma_create_event_channel", nil, verbs.ErrNoDevice, []string{"on this machine", "rdma link add"}},
		{"rdma_create_event_channel", []string{"4: ACTIVE"}, verbs.ErrNoDevice, []string{"modprobe rdma_ucm"}},
		{"no route", []string{"4: ACTIVE"}, verbs.ErrNoDevice, []string{"route to 127.0.0.1", "ip route get"}},
		{"no route", []string{"4: ACTIVE", "1: DOWN"}, verbs.ErrUnreachable, []string{"dev0/2 is down", "cable"}},
		{"port down", nil, verbs.ErrUnreachable, []string{"standin0/1 is down", "cable"}},
	} {
		t.Run(tc.fault, func(t *testing.T) {
			useStandIn(t).inject(tc.fault)
			setDevices(t, tc.ports...)
			_, err := Provider{}.Resolve(t.Context(), anywhere)
			wantError(t, err, tc.kind, tc.says...)
		})
	}
}

func TestResolveKeepsTheDeadline(t *testing.T) {
	useStandIn(t).inject("silence")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := Provider{}.Resolve(ctx, anywhere)
	wantError(t, err, context.DeadlineExceeded)
}

func TestEstablishKeepsTheDeadline(t *testing.T) {
	useStandIn(t)
	l := verbstest.Listen(t, Provider{}, anywhere)
	end := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide())
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err := end.Establish(ctx, verbs.Params{})
	wantError(t, err, context.DeadlineExceeded)
	wantError(t, end.Cause(), context.DeadlineExceeded)
}

func TestReadLimitsFitTheHandshake(t *testing.T) {
	useStandIn(t)
	addr := via("e810-roce-44", "[::1]:3260") // it can start 255, which in the handshake means "any"
	e := verbstest.Resolve(t, Provider{}, addr)
	defer e.Reject()
	if caps := e.Caps(); caps.MaxIRD != 127 || caps.MaxORD != 254 || e.RemoteAddr().String() != addr {
		t.Errorf("%v has %+v", e.RemoteAddr(), caps)
	}
}

// A library stays loaded, so this takes a process of its own.
func TestMissingLibraryIsNamed(t *testing.T) {
	const child = "ISERCTL_TEST_NO_LIBRARY"
	if os.Getenv(child) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	ibv.Folder = t.TempDir()
	_, resolveErr := Provider{}.Resolve(t.Context(), anywhere)
	_, listenErr := Provider{}.Listen(anywhere)
	for _, err := range []error{resolveErr, listenErr} {
		wantError(t, err, verbs.ErrNoDevice, "libibverbs.so.1", "install")
	}
}

func TestRegistrationNamesParseBack(t *testing.T) {
	for want, name := range map[Registration]string{Auto: "auto", Window: "window", PerIO: "per-io", Standing: "standing"} {
		if got, err := ParseRegistration(name); got != want || err != nil || got.String() != name {
			t.Errorf("%q gave %v, %v", name, got, err)
		}
	}
	_, err := ParseRegistration("signature-key")
	wantError(t, err, nil, "auto, window, per-io, standing")
}
