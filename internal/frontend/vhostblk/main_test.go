package vhostblk_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostblk"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	command = vhostclient.BlkCommand
	guest   = vhostclient.Blk
	span    = vhostclient.Span
)

const (
	diskSize = 4 << 20

	read    = vhostclient.BlkTypeRead
	write   = vhostclient.BlkTypeWrite
	discard = vhostclient.BlkTypeDiscard
	zero    = vhostclient.BlkTypeWriteZeroes
)

var le = binary.LittleEndian

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// setup is what differs from a LUN of type 1 with blocks of 512 bytes, over iSER.
type setup struct {
	target clienttest.Options
	login  connect.Options
	tcp    bool
	// These change what the Disk says of itself.
	geometry func(*block.Geometry)
	info     func(*lun.Info)
}

// rig is a target, a Disk and a Device in this process. It sits between the last two.
type rig struct {
	*lun.Disk
	setup
	t       testing.TB
	target  *clienttest.Target
	server  *vhost.Server
	path    string
	dropped chan error
	growth  atomic.Int64

	// onSubmit, if set, gets what is meant for the Disk.
	onSubmit atomic.Pointer[func(lane int, r *block.Request)]
	last     atomic.Pointer[block.Request] // a copy of the last that went to it, while watching
	watching atomic.Bool
}

func start(t testing.TB, s setup) *rig {
	t.Helper()
	s.target.Size = cmp.Or(s.target.Size, diskSize)
	r := &rig{t: t, setup: s, target: clienttest.NewTarget(&s.target), dropped: make(chan error, 16)}
	t.Cleanup(func() { must(t, r.target.Close()) })
	o, url := s.login, r.target.URL
	if o.Provider, o.InitiatorName = connect.ProviderIWARP, "iqn.2026-01.test:guest"; s.tcp {
		o.Provider, url = connect.ProviderTCP, r.target.TCPURL
	}
	var err error
	o.URL, err = connect.ParseURL(url)
	must(t, err)
	r.Disk, err = connect.Open(t.Context(), o, connect.Hooks{})
	must(t, err)
	t.Cleanup(func() { must(t, r.Close(context.Background())) })

	before := vhostclient.Shared()
	t.Cleanup(func() {
		if now := vhostclient.Shared(); len(now) > len(before) {
			t.Errorf("the process has %q, and had %q", now, before)
		}
		const arena = 48 << 20
		all := r.TryBorrow(arena)
		if all == nil {
			t.Fatal("a buffer is still on loan")
		}
		r.Return(all)
	})
	r.serve()
	return r
}

// serve makes a new Device on a new socket, as the next process would.
func (r *rig) serve() {
	dir, err := os.MkdirTemp("", "vhost-") // the name of t.TempDir can be too long for a socket
	must(r.t, err)
	r.path = filepath.Join(dir, "s")
	listener, err := net.Listen("unix", r.path)
	must(r.t, err)
	server := vhost.NewServer(vhostblk.New(r, r.target.URL).Vhost(), func(err error) { r.dropped <- err })
	r.server = server
	go server.Serve(listener)
	r.t.Cleanup(func() {
		must(r.t, errors.Join(listener.Close(), os.Remove(dir)))
		server.Shutdown(context.Background())
	})
}

func (r *rig) restart(g *guest) {
	r.t.Helper()
	r.server.Shutdown(context.Background())
	r.serve()
	must(r.t, g.Reconnect(r.path))
}

func (r *rig) boot(c vhostclient.Config, features uint64) *guest {
	r.t.Helper()
	g, err := vhostclient.DialBlk(r.path, c, features)
	must(r.t, err)
	r.t.Cleanup(g.Close)
	return g
}

func (r *rig) linux() *guest { return r.boot(vhostclient.Config{}, vhostclient.BlkUsual) }

func (r *rig) Geometry() block.Geometry {
	g := r.Disk.Geometry()
	if g.Size += r.growth.Load(); r.geometry != nil {
		r.geometry(&g)
	}
	return g
}

func (r *rig) Info() lun.Info {
	info := r.Disk.Info()
	if r.info != nil {
		r.info(&info)
	}
	return info
}

func (r *rig) Queues() []block.Queue {
	queues := r.Disk.Queues()
	for i, q := range queues {
		queues[i] = lane{q, r, i}
	}
	return queues
}

type lane struct {
	block.Queue
	rig    *rig
	number int
}

func (l lane) Submit(r *block.Request) {
	if l.rig.watching.Load() {
		l.rig.last.Store(new(*r))
	}
	if f := l.rig.onSubmit.Load(); f != nil {
		(*f)(l.number, r)
	} else {
		l.Queue.Submit(r)
	}
}

// seen runs a command that must succeed, and returns what the Disk got for it.
func (r *rig) seen(g *guest, c command) block.Request {
	r.t.Helper()
	r.watching.Store(true)
	_, err := g.Do(c)
	must(r.t, err)
	return *r.last.Swap(nil)
}

// hold keeps the next n requests from the Disk, and returns where they will show.
func (r *rig) hold(n int) <-chan *block.Request {
	held := make(chan *block.Request, n)
	r.onSubmit.Store(new(func(_ int, req *block.Request) {
		if n--; n == 0 {
			r.onSubmit.Store(nil)
		}
		held <- req
	}))
	return held
}

// release lets a held request go on.
func (r *rig) release(req *block.Request) {
	r.Submit(req)
	r.Kick()
}

func complete(req *block.Request, err error) {
	owner := req.Owner
	owner.Complete(req, err)
	owner.BatchEnd()
}

func random(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// expectStored reads past the Device, with every check.
func (r *rig) expectStored(sector int64, want []byte) {
	r.t.Helper()
	got := make([]byte, len(want))
	must(r.t, block.Do(r.Disk, block.Request{Off: sector * 512, Size: int64(len(got)), Buf: got}))
	if !bytes.Equal(got, want) {
		r.t.Fatalf("sector %d has % .16x, want % .16x", sector, got, want)
	}
}

func expect(t *testing.T, g *guest, what string, c command, want error) {
	t.Helper()
	if _, err := g.Do(c); !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}
