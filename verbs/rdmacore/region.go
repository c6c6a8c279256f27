//go:build cgo

package rdmacore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// phase is a step in one use of a region.
type phase uint8

const (
	free     phase = iota
	mapped         // no registration is posted
	valid          // one is
	dying          // and an invalidation too
	dead           // the key is known to be invalid
	released       // the connection has ended
)

// region is a key and a buffer of our own. It tracks the key's state itself and
// refuses a misuse, because invalidating a free window crashes a kernel with rxe.
type region struct {
	conn   *conn
	index  int
	buffer []byte

	// mu is taken after conn.mu. It is held while buffer or the caller's memory is
	// touched, so that release waits for that.
	mu    sync.Mutex
	key   key
	phase phase
	use   use
	stage stage
}

// use is one use of a region, as the device sees it.
type use struct {
	access verbs.Access
	window verbs.Window
	mem    []byte    // in the caller's memory or in the region's buffer
	span   *span     // that mem lies in
	local  ibv.Range // names it in a Read or a Write of ours
	// busyUntil is the number behind that of the last device request that needs the key.
	busyUntil uint64
	fetched   bool // a Read of ours fills all of it

	late  bool // a registrar makes and kills the key
	moved bool // a Read or a Write of ours has been posted
	// postedUntil is the number behind that of the last request that names the region.
	postedUntil uint64
}

func (u *use) inbound() bool { return u.access&verbs.LocalWrite != 0 }

// remote returns the peer's rights.
func (u *use) remote() (access ibv.Access) {
	if u.access&verbs.RemoteRead != 0 {
		access |= ibv.RemoteRead
	}
	if u.access&verbs.RemoteWrite != 0 {
		access |= ibv.RemoteWrite
	}
	return access
}

// rights returns the peer's rights and ours.
func (u *use) rights() ibv.Access {
	if u.inbound() {
		return u.remote() | ibv.LocalWrite
	}
	return u.remote()
}

func (r *region) Map(m *verbs.Mapping) (verbs.Window, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.phase {
	case released:
		return verbs.Window{}, errClosed
	case valid, dying:
		return verbs.Window{}, fmt.Errorf("cannot map a region while its key %#x is valid", r.use.window.Key)
	case mapped:
		if err := r.key.kill(r, false); err != nil {
			return verbs.Window{}, err
		}
	}
	r.phase, r.use = free, use{access: m.Access}
	err := r.lay(m)
	if err == nil {
		err = r.key.prepare(r, m)
	}
	if err != nil {
		r.stage.drop()
		return verbs.Window{}, fmt.Errorf("map a region: %w", err)
	}
	r.phase = mapped
	return r.use.window, nil
}

func (r *region) Finish() verbs.Status {
	status, err := r.finish()
	if err != nil {
		r.conn.Close(err)
		return verbs.Status{} // which says that no byte moved
	}
	return status
}

func (r *region) finish() (status verbs.Status, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.phase {
	case free, released:
		return status, nil
	case valid, dying:
		return status, fmt.Errorf("a region was finished while its key %#x was valid", r.use.window.Key)
	case mapped:
		err = r.key.kill(r, false)
	case dead:
		status, err = r.collect()
	}
	r.stage.drop()
	r.phase, r.use = free, use{}
	return status, err
}

// release frees the key. From then on the region touches no memory.
func (r *region) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.key.free()
	r.stage.drop()
	r.phase, r.use = released, use{}
}

// admit takes in a request as it is posted, and reports whether that needs a place in
// the send queue. The caller holds conn.mu, as for the methods below.
func (r *region) admit(req *request, number uint64) (queued bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.advance(req.op); err != nil {
		return false, err
	}
	c, u := r.conn, &r.use
	switch {
	case !u.late:
	case req.op == verbs.OpRegister:
		req.waiting = true
		c.assign(r, job{id: req.id, queued: true, number: number})
	case req.op == verbs.OpInvalidate && req.signal && !u.moved && u.postedUntil <= c.queue.first+uint64(c.queue.started):
		// In the queue it would wait for the registrations of later commands.
		c.assign(r, job{kill: true, id: req.id})
		return false, nil
	}
	u.moved, u.postedUntil = u.moved || req.op == verbs.OpRead || req.op == verbs.OpWrite, number+1
	return true, nil
}

// advance moves the phase for an operation, if that is allowed.
func (r *region) advance(op verbs.Op) error {
	switch u := &r.use; {
	case op == verbs.OpRegister && r.phase != mapped:
		return errors.New("the region is not mapped, or is registered already")
	case op == verbs.OpRegister:
		r.phase = valid
	case r.phase != valid:
		return errors.New("the region is not registered")
	case op == verbs.OpInvalidate:
		r.phase = dying
	case op == verbs.OpWrite && u.inbound() && r.stage.kind != direct:
		return errors.New("the region is inbound")
	case op == verbs.OpRead && !u.inbound():
		return errors.New("the sink of a Read needs local write access")
	case op == verbs.OpRead && r.conn.device.IWARP && u.access&verbs.RemoteWrite == 0:
		return errors.New("on iWARP the sink of a Read needs remote write access")
	}
	return nil
}

// start gathers a request on the region, and reports whether the device has a part in it.
func (r *region) start(req *request, number uint64) (onDevice bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c, u := r.conn, &r.use
	switch {
	case r.phase != valid && r.phase != dying:
		if req.op != verbs.OpInvalidate {
			err = errors.New("the peer invalidated a key before we had used it")
		}
		return false, err
	case req.op == verbs.OpInvalidate:
		if r.key.invalidate(r, number) {
			return true, nil
		}
		// Kill the key before later requests start, unless the device still needs it.
		if !u.late && u.busyUntil <= c.queue.first+uint64(c.queue.settled) {
			r.phase, err = dead, r.key.kill(r, true)
		}
		return false, err
	case req.op == verbs.OpRegister:
		if !r.key.register(r, number) {
			return false, nil
		}
	case req.op == verbs.OpSend:
		binary.BigEndian.PutUint32(req.message[req.keyAt:], uint32(u.window.Key))
		c.qp.Send(number, c.messages.mr.Range(req.message), req.remoteKey)
		return true, nil
	case req.op == verbs.OpWrite:
		c.qp.Write(number, u.local, req.remoteKey, req.remoteAddr)
	default:
		c.qp.Read(number, u.local, req.remoteKey, req.remoteAddr)
		u.fetched = true
	}
	u.busyUntil = number + 1
	return true, nil
}

// invalidated ends an invalidation, or has a registrar end it, once the device is done
// with all requests before it.
func (r *region) invalidated(req *request, number uint64) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.phase != dying:
		return nil
	case r.use.late:
		r.conn.assign(r, job{kill: true, id: req.id, queued: !req.signal, number: number})
		req.waiting, req.signal = !req.signal, false
		return nil
	case !req.onDevice:
		err = r.key.kill(r, true)
	}
	r.phase = dead
	return err
}

// revoked records that the peer has invalidated the key.
func (r *region) revoked() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.phase == valid || r.phase == dying {
		r.phase = dead
	}
}
