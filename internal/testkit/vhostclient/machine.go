package vhostclient

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// The guest's memory is two adjacent regions of one file, as a PC's is.
const (
	// GuestBase is the guest's address of its first byte.
	GuestBase = 1 << 32
	// SecondRegion is the offset at which that region starts.
	SecondRegion = 1 << 20
	frontEndBase = 1 << 12

	commonFeatures   = 1<<28 | 1<<30 | 1<<32 // INDIRECT_DESC, PROTOCOL_FEATURES and VERSION_1
	protocolFeatures = 1<<0 | 1<<3 | 1<<12   // MQ, REPLY_ACK and INFLIGHT_SHMFD
)

// Config describes a Machine.
type Config struct {
	Queues    int
	QueueSize int  // 128 by default
	Memory    int  // bytes; 16 MiB by default
	Unsealed  bool // the memory's file can shrink
	HugePages bool
	Folder    string // if set, the memory is a file in there, and no memfd
}

// Machine is a guest's memory and rings, and the front end that offers them. They outlive its connections.
type Machine struct {
	Conn   *Conn // nil while there is none
	Rings  []*Ring
	Memory []byte
	// The descriptors of the memory's file, and of the in-flight region or -1.
	MemoryFD, InflightFD int

	features  uint64
	protocol  uint64
	inflight  []byte // the payload that describes that region
	allocated int
}

// NewMachine returns a Machine that is not connected.
func NewMachine(c Config) (_ *Machine, err error) {
	m, size := &Machine{InflightFD: -1, protocol: protocolFeatures}, cmp.Or(c.Memory, 16<<20)
	flags := unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	if c.HugePages {
		flags |= unix.MFD_HUGETLB
	}
	if c.Folder == "" {
		m.MemoryFD, err = unix.MemfdCreate("guest", flags)
	} else {
		m.MemoryFD, err = unix.Open(filepath.Join(c.Folder, "guest"), unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return nil, err
	}
	if err = unix.Ftruncate(m.MemoryFD, int64(size)); err == nil && !c.Unsealed && c.Folder == "" {
		_, err = unix.FcntlInt(uintptr(m.MemoryFD), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		m.Memory, err = unix.Mmap(m.MemoryFD, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	for err == nil && len(m.Rings) < c.Queues {
		var r *Ring
		r, err = newRing(m, cmp.Or(c.QueueSize, 128))
		m.Rings = append(m.Rings, r)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Span is a piece of the guest's memory.
type Span struct {
	Addr  uint64 // the guest's
	Bytes []byte
}

// Alloc returns n bytes of zeros. It panics when the memory is used up.
func (m *Machine) Alloc(n int) Span {
	s := Span{GuestBase + uint64(m.allocated), m.Memory[m.allocated:][:n:n]}
	m.allocated += (n + 15) &^ 15
	clear(s.Bytes)
	return s
}

// Connect makes a connection, on which no queue runs yet.
func (m *Machine) Connect(path string) (err error) {
	if m.Conn, err = DialConn(path); err != nil {
		return err
	}
	c := m.Conn
	features, protocol := c.Get(GetFeatures, nil), c.Get(GetProtocolFeatures, nil)
	c.Send(SetProtocolFeatures, Words(m.protocol))
	queues := c.Get(GetQueueNum, nil)
	c.Send(SetOwner, nil)
	if c.Err == nil && (commonFeatures&^features != 0 || m.protocol&^protocol != 0 || queues < uint64(len(m.Rings))) {
		return fmt.Errorf("the back end has features %#x, protocol features %#x and %d queues", features, protocol, queues)
	}
	return c.Err
}

// Start runs the queues from first on, with the device's features that the driver accepts.
func (m *Machine) Start(features uint64, first int) error {
	c := m.Conn
	m.features = features
	c.Send(SetFeatures, Words(features|commonFeatures))
	if m.InflightFD < 0 {
		// QEMU names its own queue size, which a driver may exceed.
		c.Send(GetInflightFD, Words(0, 0, uint64(len(m.Rings)|128<<16)))
		m.inflight, m.InflightFD = c.receive(GetInflightFD, 24)
	}
	c.Send(SetInflightFD, m.inflight, m.InflightFD)
	_ = m.SendTable() // c keeps the error
	for i := uint64(first); i < uint64(len(m.Rings)); i++ {
		r := m.Rings[i]
		c.Send(SetVringNum, Words(i|uint64(r.size)<<32))
		c.Send(SetVringBase, Words(i|uint64(r.base)<<32))
		c.Send(SetVringAddr, Words(i, frontEnd(r.Desc), frontEnd(r.Used), frontEnd(r.Avail), 0))
		c.Send(SetVringKick, Words(i), r.kickFD)
		c.Send(SetVringCall, Words(i), r.CallFD)
	}
	m.enable(1)
	return c.Err
}

func frontEnd(s Span) uint64 { return s.Addr - GuestBase + frontEndBase }

func (m *Machine) enable(on uint64) {
	for i := range m.Rings {
		m.Conn.Confirm(SetVringEnable, Words(uint64(i)|on<<32))
	}
}

// SendTable sends SET_MEM_TABLE, and waits for its result.
func (m *Machine) SendTable() error {
	m.Conn.Confirm(SetMemTable, Words(2,
		GuestBase, SecondRegion, frontEndBase, 0,
		GuestBase+SecondRegion, uint64(len(m.Memory)-SecondRegion), frontEndBase+SecondRegion, SecondRegion,
	), m.MemoryFD, m.MemoryFD)
	return m.Conn.Err
}

// Stop stops the queues, as a pause of the guest does.
func (m *Machine) Stop() error {
	m.enable(0)
	for i, r := range m.Rings {
		r.base = uint16(m.Conn.Get(GetVringBase, Words(uint64(i))) >> 32)
	}
	return m.Conn.Err
}

// Reset is Stop for a reboot: it empties the rings, and forgets the in-flight region.
func (m *Machine) Reset() error {
	err := m.Stop()
	for _, r := range m.Rings {
		r.reset()
	}
	unix.Close(m.InflightFD)
	m.InflightFD = -1
	return err
}

// HangUp closes the connection. Like QEMU, it then takes each used index for the base.
func (m *Machine) HangUp() {
	_ = m.Conn.CloseWrite() // a child that is being started holds the socket open until its exec
	m.Conn.Close()
	m.Conn = nil
	for _, r := range m.Rings {
		r.base = r.usedIndex()
	}
}

// Reconnect hangs up, and starts every queue on a new connection.
func (m *Machine) Reconnect(path string) error {
	if m.Conn != nil {
		m.HangUp()
	}
	if err := m.Connect(path); err != nil {
		return err
	}
	return m.Start(m.features, 0)
}

// Close ends the Machine without a word, as killing QEMU does.
func (m *Machine) Close() {
	if m.Conn != nil {
		m.Conn.Close()
	}
	fds := []int{m.MemoryFD, m.InflightFD}
	for _, r := range m.Rings {
		fds = append(fds, r.kickFD, r.CallFD)
	}
	for _, fd := range fds {
		unix.Close(fd) // some may be -1
	}
	_ = unix.Munmap(m.Memory) // and this may be nil
	*m = Machine{MemoryFD: -1, InflightFD: -1}
}

// ErrHungUp is the error of a wait that the back end has ended by closing the connection.
var ErrHungUp = errors.New("the back end has hung up")

// await waits until fd can be read, or with -1 for the end of the connection.
func (m *Machine) await(fd int) error {
	for {
		fds := [2]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: m.Conn.fd, Events: unix.POLLRDHUP}}
		switch n, err := unix.Poll(fds[:], int(patience.Milliseconds())); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return fmt.Errorf("the back end has been silent for %v", patience)
		case fds[0].Revents != 0:
			return nil
		default:
			return ErrHungUp
		}
	}
}

// AwaitHangUp returns nil once the back end has closed the connection.
func (m *Machine) AwaitHangUp() error {
	if err := m.await(-1); !errors.Is(err, ErrHungUp) {
		return err
	}
	return nil
}
