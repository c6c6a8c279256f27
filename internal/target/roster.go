package target

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

var errDismissed = errors.New("its CHAP user is no longer admitted")

// Session describes a session that can reach LUNs. Its Initiator is a peer's text.
type Session struct {
	Initiator string    `json:"initiator"`
	ISID      string    `json:"isid"`
	User      string    `json:"user,omitempty"`
	Address   string    `json:"address"`
	Transport string    `json:"transport"`
	Since     time.Time `json:"since"`
}

// roster is who may log in, and who has.
type roster struct {
	mu      sync.Mutex
	secrets chap.File
	members map[*conn]member // until their file I/O is over
	retired bool
}

type member struct {
	Session
	port      string
	discovery bool
	gone      chan struct{} // closed when it leaves the roster
}

// Reconfigure replaces the LUNs and the secrets, or fails and changes nothing. It does not
// block. A first LUN with PI needs Config.Changeable. [device.Server.Set] describes drain.
//
// A session ends if its user is gone, or if it has none and CHAP is now demanded. It outlives a change of its secret.
func (t *Target) Reconfigure(exports []device.Export, secrets chap.File) (drain map[*store.LUN]func(), err error) {
	if err := checkSecrets(secrets); err != nil {
		return nil, err
	}
	r := &t.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if drain, err = t.units.Set(exports); err != nil {
		return nil, err
	}
	r.secrets = secrets
	for c, m := range r.members {
		if !r.admits(m.User) {
			c.link.Close(errDismissed)
		}
	}
	return drain, nil
}

// Retire ends every session and removes every LUN, without a word to any initiator.
// Before Close, it lets the caller close each LUN on its own, even if another hangs.
func (t *Target) Retire() (drain map[*store.LUN]func()) {
	r := &t.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	r.retired = true
	for c := range r.members {
		if s := c.session.Load(); s != nil {
			s.Stop()
		}
		c.link.Close(errShutdown)
	}
	drain, _ = t.units.Set(nil) // which nothing can be wrong with
	return drain
}

// Sessions lists the sessions, the oldest first. Those for discovery are left out.
func (t *Target) Sessions() []Session {
	list := []Session{}
	t.roster.mu.Lock()
	defer t.roster.mu.Unlock()
	for _, m := range t.roster.members {
		if !m.discovery {
			list = append(list, m.Session)
		}
	}
	slices.SortFunc(list, func(a, b Session) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Address, b.Address)) })
	return list
}

// InUse returns, for each LUN, how many of the open sessions have used it.
func (t *Target) InUse() map[*store.LUN]int { return t.units.InUse() }

func (r *roster) currentSecrets() chap.File {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.secrets
}

func (r *roster) admits(user string) bool {
	return len(r.secrets.Users) == 0 || slices.ContainsFunc(r.secrets.Users, func(c chap.Credentials) bool { return c.User == user })
}

// enrol has the last word on a login.
//
// Another user's session on the same port may be this host's from before a crash. The login
// ends it if its own user reaches all of that session's LUNs, and so could do worse anyway.
// If the two share only some, it is refused, since old writes must not land after new ones.
func (c *conn) enrol(p login.Params) error {
	r := &c.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired {
		c.link.Close(errShutdown) // a refusal would make the initiator give up for good
		return errShutdown
	}
	if !r.admits(p.User) { // the secrets have changed during the login
		return errDismissed
	}
	var rivals []*conn
	for other, m := range r.members {
		switch {
		case m.port != p.Port || m.User == p.User || m.discovery || p.Discovery:
		case !r.admits(m.User): // it is ending already
			rivals = append(rivals, other)
		case !c.units.Share(m.User, p.User):
		case c.units.Covers(p.User, m.User) || other.isClosed():
			rivals = append(rivals, other)
		default:
			return fmt.Errorf("%q has the name and ISID of a session of the CHAP user %q, who has other LUNs too", p.InitiatorName, m.User)
		}
	}
	for _, other := range rivals {
		other.link.Close(errReplaced)
		c.rivals = append(c.rivals, r.members[other].gone)
	}
	transport := "tcp"
	if c.link.transport().ISER {
		transport = "iser"
	}
	r.members[c] = member{port: p.Port, discovery: p.Discovery, gone: make(chan struct{}), Session: Session{
		Initiator: p.InitiatorName, ISID: fmt.Sprintf("%x", p.ISID), User: p.User,
		Address: c.peer.String(), Transport: transport, Since: time.Now(),
	}}
	return nil
}

// outlastRivals waits for the file I/O of the sessions that enrol has ended. It reports false if c closes first.
func (c *conn) outlastRivals() bool {
	for _, gone := range c.rivals {
		select {
		case <-gone:
		case <-c.closed:
			return false
		}
	}
	return true
}

func (r *roster) remove(c *conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m, ok := r.members[c]; ok {
		close(m.gone)
		delete(r.members, c)
	}
}
