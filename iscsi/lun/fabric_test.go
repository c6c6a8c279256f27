package lun_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// fabric is a set of portals in front of devices, with switches to break them.
// Its journal says what reached the target from the sessions that carry I/O.
type fabric struct {
	mu      sync.Mutex
	ports   []*port
	journal []string
	// greet, if set, says whether a queue's new session is told of a power-on.
	greet func() bool
}

type port struct {
	fabric *fabric
	name   string
	// The fabric's mutex guards these.
	dev   *device
	group string
	down  bool
	cut   chan struct{} // closed to end the connections
	// intercept, if set, may answer a command in the device's place.
	intercept func(*request) (answer, bool)
	logins    int // of any session
}

// newFabric has one portal for each portal group tag.
func newFabric(dev *device, groups ...string) *fabric {
	f := new(fabric)
	for i, group := range groups {
		f.ports = append(f.ports, &port{fabric: f, name: fmt.Sprint("p", i+1), dev: dev, group: group, cut: make(chan struct{})})
	}
	return f
}

func (f *fabric) config() lun.Config {
	var portals []*iscsitest.Portal
	for _, p := range f.ports {
		portals = append(portals, &iscsitest.Portal{Name: p.name, Refuse: p.refuse, Serve: p.serve})
	}
	cfg := config(portals...)
	cfg.RecoveryTimeout = 2 * time.Minute
	return cfg
}

// open attaches the LUN, lets the paths settle and empties the journal.
func (f *fabric) open(t *testing.T, options ...func(*lun.Config)) *disk {
	t.Helper()
	cfg := f.config()
	for _, option := range options {
		option(&cfg)
	}
	d, err := tryOpen(t, cfg)
	must(t, err)
	time.Sleep(10 * time.Second)
	synctest.Wait() // the watchers poll at this very time
	f.take()
	return d
}

func (f *fabric) note(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.journal = append(f.journal, fmt.Sprintf(format, args...))
}

func (f *fabric) take() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	journal := f.journal
	f.journal = nil
	return strings.Join(slices.Compact(journal), ", ")
}

func (f *fabric) want(t *testing.T, journal string) {
	t.Helper()
	if got := f.take(); got != journal {
		t.Errorf("the target saw %q, want %q", got, journal)
	}
}

// set ends the port's connections, after change.
func (p *port) set(change func()) {
	p.fabric.mu.Lock()
	defer p.fabric.mu.Unlock()
	change()
	close(p.cut)
	p.cut = make(chan struct{})
}

// setDown returns once the old connections can answer nothing more.
func (p *port) setDown(down bool) {
	p.set(func() { p.down = down })
	synctest.Wait()
}

// setIntercept leaves the connections alone.
func (p *port) setIntercept(f func(*request) (answer, bool)) {
	p.fabric.mu.Lock()
	defer p.fabric.mu.Unlock()
	p.intercept = f
}

// always makes the port end every command with one of these opcodes with a.
func (p *port) always(a answer, opcodes ...byte) {
	p.setIntercept(func(r *request) (answer, bool) { return a, slices.Contains(opcodes, r.CDB[0]) })
}

func (p *port) answer(r *request) (answer, bool) {
	p.fabric.mu.Lock()
	intercept := p.intercept
	p.fabric.mu.Unlock()
	if intercept == nil {
		return answer{}, false
	}
	return intercept(r)
}

// takeLogins returns how many there were since the last call.
func (p *port) takeLogins() (n int) {
	p.fabric.mu.Lock()
	defer p.fabric.mu.Unlock()
	n, p.logins = p.logins, 0
	return n
}

func (p *port) refuse() error {
	p.fabric.mu.Lock()
	defer p.fabric.mu.Unlock()
	if p.down {
		return errors.New("connection refused")
	}
	return nil
}

func (p *port) serve(c *iscsitest.Conn) {
	p.fabric.mu.Lock()
	dev, group := p.dev, p.group
	c.HangUp = p.cut
	p.logins++
	p.fabric.mu.Unlock()
	if !c.AcceptLogin(pdu.Pair{Key: "TargetPortalGroupTag", Value: group}) {
		return
	}
	note := func(what string) {
		if [5]byte(c.ISID[:]) == [5]byte{0x80} { // it is a queue's
			p.fabric.note("%s %s", p.name, what)
		}
	}
	note(fmt.Sprint("login ", c.ISID[5]))
	powerOn := p.fabric.greet != nil && c.ISID[4] == 0 && p.fabric.greet()
	for r := c.Next(); r != nil; r = c.Next() {
		switch r.Opcode() {
		case pdu.OpCommand:
			if what := map[byte]string{0x88: "read", 0x8a: "write"}[r.CDB[0]]; what != "" {
				note(what)
			}
			if powerOn && r.CDB[0] != 0x12 && r.CDB[0] != 0xa0 {
				powerOn = false
				c.Respond(r, poweredOn)
			} else if a, ok := p.answer(r); !ok {
				dev.respond(c, r)
			} else if a.Residual != unanswered.Residual {
				c.Respond(r, a)
			}
			continue
		case pdu.OpTaskManagement:
			note(fmt.Sprint("function ", r.Function()))
		case pdu.OpLogout:
			note("logout")
		}
		c.Acknowledge(r)
	}
}
