package lun

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/iserctl/iserctl/iscsi"
)

// Sessions names the sessions that carry a Disk's I/O. The ISID of each queue is
// ISID with the queue's number, from 0, XORed into its last byte.
type Sessions struct {
	InitiatorName string
	ISID          [6]byte
	Queues        int
}

func (s Sessions) isid(queue int) [6]byte {
	s.ISID[5] ^= byte(queue)
	return s.ISID
}

// has reports whether a login with that name and ISID replaces one of s.
func (s Sessions) has(name string, isid [6]byte) bool {
	return strings.EqualFold(name, s.InitiatorName) && [5]byte(isid[:]) == [5]byte(s.ISID[:]) && int(isid[5]^s.ISID[5]) < s.Queues
}

// randomISID has the random format of RFC 7143, 11.12.5.
func randomISID() [6]byte {
	isid := [6]byte{0: 0x80}
	rand.Read(isid[1:])
	return isid
}

// reachTimeout is how long a portal that may be down holds up a fence.
const reachTimeout = 2 * time.Second

// Fence ends the sessions that an earlier Disk may have left on those paths, so that
// none of its writes can still land. Call it before the first request. Config.Resume
// does so by itself.
//
// It logs in with each of their ISIDs, in each portal group. If a portal is down or
// refuses that, it resets the LUN instead and reports EventFencedByReset.
func (d *Disk) Fence(ctx context.Context, old Sessions, paths ...iscsi.Dialer) error {
	if old.Queues < 1 || old.Queues > MaxQueues {
		return fmt.Errorf("a LUN can have had 1 to %d queues, not %d", MaxQueues, old.Queues)
	}
	l, err := d.awaitLink(ctx, nil, d.holding)
	if err != nil {
		return err
	}
	defer d.directs.Done()
	return d.fenceSessions(ctx, l, old, paths)
}

func (d *Disk) fenceSessions(ctx context.Context, l *link, old Sessions, paths []iscsi.Dialer) error {
	// The link's own logins have done their part, and to repeat one would end it.
	err := d.replace(ctx, l.path.dialer, old, d.sessions())
	for try := 1; isLost(err) && try < maxLosses; try++ {
		err = d.replace(ctx, l.path.dialer, old, d.sessions())
	}
	// A name that is no longer admitted may get no more than a hang-up. Anything else is worth a new try.
	if _, refused := errors.AsType[*iscsi.LoginError](err); err != nil && !refused && strings.EqualFold(old.InitiatorName, d.cfg.Session.InitiatorName) {
		return fmt.Errorf("end the sessions that an earlier login left: %w", err)
	}
	paths = slices.DeleteFunc(slices.Clone(paths), func(p iscsi.Dialer) bool { return p.String() == l.path.Portal })
	errs := make([]error, len(paths))
	var groups sync.Map
	groups.Store(l.group, true)
	var all sync.WaitGroup
	for i, p := range paths {
		all.Go(func() {
			var group string
			if group, errs[i] = d.groupOf(ctx, p); errs[i] != nil {
				return
			}
			if _, taken := groups.LoadOrStore(group, true); !taken {
				errs[i] = d.replace(ctx, p, old, Sessions{})
			}
		})
	}
	all.Wait()
	if err = errors.Join(append(errs, err)...); err == nil {
		return nil
	}
	d.events.report(Event{Kind: EventFencedByReset, Portal: l.path.Portal, Err: err})
	if resetErr := l.sessions[0].ResetLUN(ctx, l.found.address); resetErr != nil {
		return fmt.Errorf("end the sessions that an earlier login left: %w; and then reset the LUN: %w", err, resetErr)
	}
	return nil
}

// replace ends the old sessions in p's portal group, but for those that are spared.
func (d *Disk) replace(ctx context.Context, p iscsi.Dialer, old, spared Sessions) error {
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for queue := range old.Queues {
		cfg := d.smallSession()
		if cfg.InitiatorName, cfg.ISID = old.InitiatorName, old.isid(queue); spared.has(cfg.InitiatorName, cfg.ISID) {
			continue
		}
		s, err := iscsi.Login(ctx, p, cfg)
		if err != nil {
			return err
		}
		leaving.Go(func() { farewell(ctx, s) })
	}
	return nil
}

// groupOf learns p's portal group by a login that replaces no session.
func (d *Disk) groupOf(ctx context.Context, p iscsi.Dialer) (string, error) {
	reaching, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	cfg := d.smallSession()
	cfg.ISID = randomISID()
	s, err := iscsi.Login(reaching, p, cfg)
	if err != nil {
		return "", err
	}
	defer farewell(ctx, s)
	return portalGroup(s), nil
}

// fenceDoubts makes sure that no write of an earlier link can still land. The logins
// have done that for their own portal group. For any other, the old connection
// was reset, and a LOGICAL UNIT RESET ends what the target holds from it.
func (d *Disk) fenceDoubts(ctx context.Context, l *link) error {
	delete(d.doubts, l.group)
	if len(d.doubts) == 0 {
		return nil
	}
	if err := l.sessions[0].ResetLUN(ctx, l.found.address); err != nil {
		return fmt.Errorf("fence the writes that were under way on another path: %w", err)
	}
	clear(d.doubts)
	return nil
}
