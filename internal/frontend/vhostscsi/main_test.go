package vhostscsi_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/client/clienttest"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostscsi"
	"github.com/iserctl/iserctl/internal/testkit/vhostclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	command = vhostclient.Command
	guest   = vhostclient.Disk
)

const (
	diskSize = 4 << 20
	withPI   = vhostclient.FeatureChange | vhostclient.FeatureT10PI
)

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
}

// rig is a target, a Disk and a Device in this process. It sits between the last two.
type rig struct {
	*lun.Disk
	t      testing.TB
	target *clienttest.Target
	device *vhostscsi.Device
	server *vhost.Server
	path   string

	// If set, these get what is meant for the Disk.
	onSubmit  atomic.Pointer[func(lane int, r *block.Request)]
	onDo      atomic.Pointer[func(*iscsi.Task) error]
	growth    atomic.Int64
	amendInfo atomic.Pointer[func(*lun.Info)]

	joined atomic.Value
	left   chan block.Departure
	mu     sync.Mutex
	said   []string // warnings, and why guests were dropped
}

func start(t testing.TB, s setup) *rig {
	t.Helper()
	s.target.Size = cmp.Or(s.target.Size, diskSize)
	r := &rig{t: t, target: clienttest.NewTarget(&s.target), left: make(chan block.Departure, 1)}
	t.Cleanup(func() { must(t, r.target.Close()) })
	r.Disk = r.open(s, "iqn.2026-01.test:guest")

	dir, err := os.MkdirTemp("", "vhost-") // the name of t.TempDir can be too long for a socket
	must(t, err)
	r.path = filepath.Join(dir, "s")
	listener, err := net.Listen("unix", r.path)
	must(t, err)
	before := vhostclient.Shared()
	r.device = vhostscsi.New(r, func(_ string, why error) { r.say(why) })
	r.server = vhost.NewServer(r.device.Vhost(r.target.URL), r.say)
	go r.server.Serve(listener)
	t.Cleanup(func() {
		must(t, errors.Join(listener.Close(), os.Remove(dir)))
		r.server.Shutdown(context.Background())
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
	return r
}

func (r *rig) open(s setup, name string) *lun.Disk {
	o, url := s.login, r.target.URL
	if o.Provider, o.InitiatorName = connect.ProviderIWARP, name; s.tcp {
		o.Provider, url = connect.ProviderTCP, r.target.TCPURL
	}
	var err error
	o.URL, err = connect.ParseURL(url)
	must(r.t, err)
	disk, err := connect.Open(r.t.Context(), o, connect.Hooks{})
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, disk.Close(context.Background())) })
	return disk
}

func (r *rig) boot(c vhostclient.Config, features uint64) *guest {
	r.t.Helper()
	g, err := vhostclient.DialWith(r.path, c, features)
	must(r.t, err)
	r.t.Cleanup(g.Close)
	return g
}

// usual starts a rig and a guest with T10_PI.
func usual(t *testing.T) (*rig, *guest) {
	t.Helper()
	r := start(t, setup{})
	return r, r.boot(vhostclient.Config{}, withPI)
}

func (r *rig) say(why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.said = append(r.said, why.Error())
}

func (r *rig) log() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.said
}

func (r *rig) Geometry() block.Geometry {
	g := r.Disk.Geometry()
	g.Size += r.growth.Load()
	return g
}

func (r *rig) Info() lun.Info {
	info := r.Disk.Info()
	if amend := r.amendInfo.Load(); amend != nil {
		(*amend)(&info)
	}
	return info
}

func (r *rig) Join(client block.Owner) {
	r.joined.Store(client)
	r.Disk.Join(client)
}

func (r *rig) Leave(client block.Owner, how block.Departure) {
	r.Disk.Leave(client, how)
	select {
	case r.left <- how:
	default:
	}
}

func (r *rig) Do(ctx context.Context, t *iscsi.Task) error {
	if f := r.onDo.Load(); f != nil {
		return (*f)(t)
	}
	return r.Disk.Do(ctx, t)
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
	if f := l.rig.onSubmit.Load(); f != nil {
		(*f)(l.number, r)
	} else {
		l.Queue.Submit(r)
	}
}

// answer has f stand in for the LUN, for what passes through.
func (r *rig) answer(f func(*iscsi.Task) error) { r.onDo.Store(&f) }

// hold keeps the next request from the Disk, and returns where it will show.
func (r *rig) hold() <-chan *block.Request {
	held := make(chan *block.Request, 1)
	r.onSubmit.Store(new(func(_ int, req *block.Request) {
		r.onSubmit.Store(nil)
		held <- req
	}))
	return held
}

// release lets a held request go on.
func (r *rig) release(req *block.Request) {
	r.Submit(req)
	r.Kick()
}

func fail(req *block.Request, err error) {
	owner := req.Owner
	owner.Complete(req, err)
	owner.BatchEnd()
}

func random(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// tuplesOf makes tuples with the application tag 0x1234, which iserctl would never make.
func (r *rig) tuplesOf(lba uint64, data []byte) []byte {
	p := r.Params(lba)
	p.AppTag = 0x1234
	tuples := make([]byte, len(data)/p.BlockSize*pi.TupleLen)
	pi.Generate(p, data, tuples)
	return tuples
}

// expectStored reads past the Device.
func (r *rig) expectStored(lba uint64, data, tuples []byte) {
	r.t.Helper()
	gotData, gotTuples := make([]byte, len(data)), make([]byte, len(tuples))
	must(r.t, r.ReadUnchecked(r.t.Context(), lba, gotData, gotTuples))
	if !bytes.Equal(gotData, data) || !bytes.Equal(gotTuples, tuples) {
		r.t.Fatalf("LBA %d has the tuples % .16x, want % .16x; the data is the same: %v", lba, gotTuples, tuples, bytes.Equal(gotData, data))
	}
}

func cdb(b ...byte) scsi.CDB { return scsi.NewCDB(b, nil) }

func sense(key scsi.SenseKey, code scsi.Code) error { return scsi.Sense{Key: key, Code: code} }

// The refusals, in the standard's numbers.
var (
	invalidOpcode    = sense(0x5, 0x2000)
	invalidField     = sense(0x5, 0x2400)
	invalidParameter = sense(0x5, 0x2600)
	invalidLength    = sense(0x5, 0x0e03)
	outOfRange       = sense(0x5, 0x2100)
	writeProtected   = sense(0x7, 0x2700)
	conflict         = vhostclient.StatusError(0x18)
	overrun          = vhostclient.ResponseError(1)
	badTarget        = vhostclient.ResponseError(3)
	failure          = vhostclient.ResponseError(9)
)

var flush = command{CDB: scsi.SynchronizeCache()}

func expect(t *testing.T, g *guest, what string, c command, want error) {
	t.Helper()
	if _, err := g.Do(c); !errors.Is(err, want) {
		t.Errorf("%s: got %v, want %v", what, err, want)
	}
}

// ask runs a command that must succeed, and returns its data.
func ask(t *testing.T, g *guest, cdb scsi.CDB) []byte {
	t.Helper()
	r, err := g.Do(command{CDB: cdb, In: 4096})
	must(t, err)
	return r.Received()
}
