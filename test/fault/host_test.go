package fault_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/test/internal/harness"
)

// login is one attachment of a machine's LUN, on an NBD socket.
type login struct {
	disk
	server *nbd.Server
	socket string

	mu     sync.Mutex
	record lun.Info // as a process would have saved it
	killed bool
}

// randomOptions picks everything about a login that an operator may change for the next.
func randomOptions(random *rand.Rand, m *machine) lun.Config {
	s, relays := setup{tcp: random.IntN(2) == 0}, m.iser
	if s.tcp {
		relays = m.tcp
	}
	cfg := lun.Config{
		Session: iscsi.Config{
			InitiatorName: fmt.Sprint("iqn.2026-01.test:host", random.IntN(4)/3), TargetName: targetName,
			ISID:         [6]byte{0x80, byte(random.IntN(2))},
			Limits:       iscsi.Limits{MaxTransfer: 65 << 10 << random.IntN(4)},
			PingInterval: pingTime, PingTimeout: pingTime,
		},
		PI:     []lun.PIMode{lun.PIAuto, lun.PIAuto, lun.PIOff}[random.IntN(3)],
		Queues: 1 + random.IntN(4), RecoveryTimeout: 2 * time.Minute, LoginTimeout: time.Second,
	}
	for _, i := range random.Perm(2)[random.IntN(2):] {
		cfg.Paths = append(cfg.Paths, s.dialer(relays[i].Addr()))
	}
	cfg.Spread = random.IntN(3) > 0
	return cfg
}

// logIn takes over from cfg.Resume, if that is set.
func logIn(t *testing.T, cfg lun.Config) *login {
	dir, err := os.MkdirTemp("", "fault") // the name of t.TempDir can be too long for a socket
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	l := &login{socket: filepath.Join(dir, "nbd")}
	cfg.Changed = func(info lun.Info) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.killed {
			l.record = info
		}
	}
	harness.Await(t, "a login", func() bool {
		if l.Disk, err = lun.Open(t.Context(), cfg); err != nil && cfg.Resume != nil {
			cfg.Resume.WritesLost = l.record.WritesLost
		}
		return err == nil
	})
	listener, err := net.Listen("unix", l.socket)
	check(t, err)
	l.server = nbd.NewServer(l.Disk)
	go func() { _ = l.server.Serve(listener) }() // the clients show if it fails
	return l
}

// kill ends the login as kill -9 would, and returns its record.
func (l *login) kill() *lun.Info {
	l.mu.Lock()
	l.killed = true
	l.mu.Unlock()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = l.server.Shutdown(ctx)
	l.abandon()
	_ = l.server.Shutdown(context.Background())
	return &l.record
}

type socketClient struct{ *nbdclient.Client }

// connect returns once the server knows the client.
func (l *login) connect(t *testing.T) socketClient {
	c, err := nbdclient.Dial(l.socket)
	check(t, err)
	if _, err := c.ReadAt(make([]byte, 1), 0); err == nil {
		t.Fatal("the server took a read of one byte")
	}
	return socketClient{c}
}

func (c socketClient) do(op block.Op, lba int, data []byte) (err error) {
	switch off := int64(lba) * blockSize; op {
	case block.OpRead:
		_, err = c.ReadAt(data, off)
	case block.OpWrite:
		_, err = c.WriteAt(data, off)
	case block.OpWriteZeroes:
		err = c.WriteZeroes(off, int64(len(data)))
	default:
		err = c.Flush()
	}
	return err
}
