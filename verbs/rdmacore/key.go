//go:build cgo

package rdmacore

import (
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

const keyLen, tagBits = 4, 8

func withTag(key uint32, tag uint8) verbs.Key { return verbs.Key(key>>tagBits<<tagBits | uint32(tag)) }

// key is one way to give a region's memory a key. The caller holds the region's lock.
type key interface {
	// prepare sets the key, the base and the local range of r.use.
	prepare(r *region, m *verbs.Mapping) error
	// register and invalidate gather a request for the device, if one is needed.
	register(r *region, number uint64) (onDevice bool)
	invalidate(r *region, number uint64) (onDevice bool)
	// kill ends a use for which invalidate gathered nothing, or which was never
	// registered. In the first case the caller holds conn.mu too.
	kill(r *region, registered bool) error
	free()
}

func (r *region) makeKey() (err error) {
	switch r.conn.mode {
	case Window:
		k := new(windowKey)
		r.key, err = k, k.allocate(r)
	case PerIO:
		r.key = perIOKey{Job: r.conn.context.NewJob(r.index)}
	case Standing:
		r.key = standingKey{}
	case signatureKeys:
		r.key, err = newSignatureKey(r)
	}
	return err
}

// lieIn makes the use that of a registration that exists already.
func (u *use) lieIn(mr *ibv.MR) {
	u.local = mr.Range(u.mem)
	u.window.Key, u.window.Base = verbs.Key(mr.RemoteKey()), u.local.Addr
}

// hostKey is the part of a key that has no work for the device.
type hostKey struct{}

func (hostKey) register(*region, uint64) bool   { return false }
func (hostKey) invalidate(*region, uint64) bool { return false }

// standingKey is the one key of all the connection's buffers.
type standingKey struct{ hostKey }

func (standingKey) prepare(r *region, _ *verbs.Mapping) error {
	r.use.lieIn(r.use.span.mr)
	r.use.window.Standing = true
	return nil
}

func (standingKey) kill(*region, bool) error { return nil }
func (standingKey) free()                    {}

// perIOKey registers memory for one use.
type perIOKey struct {
	hostKey
	*ibv.Job
}

func (k perIOKey) prepare(r *region, m *verbs.Mapping) error {
	u := &r.use
	if u.remote() == 0 && within(u.span.mem, u.mem) && u.span.pinned(r.conn) != nil {
		u.lieIn(u.span.mr)
		return nil
	}
	u.late, u.window.Base = m.Late && r.conn.registrars.crew != nil, r.conn.baseOf(u.mem)
	if k.Aim(u.mem, u.window.Base, u.rights()); u.late {
		return nil
	}
	err := k.Do()
	if err == nil {
		u.lieIn(k.MR())
	}
	return err
}

func (k perIOKey) kill(*region, bool) error {
	if k.MR() == nil {
		return nil
	}
	return k.Do()
}

func (k perIOKey) free() { k.Close() }

// windowKey binds a window for each use that a peer has a part in.
type windowKey struct{ window *ibv.Window }

func (k *windowKey) allocate(r *region) (err error) {
	if k.window, err = r.conn.context.NewWindow(); err == nil {
		r.conn.keyed[k.window.Key()>>tagBits] = r
	}
	return err
}

func (k *windowKey) prepare(r *region, m *verbs.Mapping) error {
	if k.window == nil {
		return errClosed // its replacement failed, which ended the link
	}
	if r.use.lieIn(r.use.span.mr); r.use.remote() != 0 {
		r.use.window.Key = withTag(k.window.Key(), m.Tag)
		if r.conn.base == zeroBase {
			r.use.window.Base = 0
		}
	}
	return nil
}

func (k *windowKey) register(r *region, number uint64) bool {
	u := &r.use
	if u.remote() == 0 {
		return false
	}
	access := u.remote()
	if r.conn.base == zeroBase {
		access |= ibv.ZeroBased
	}
	r.conn.qp.Bind(number, k.window, uint32(u.window.Key), u.span.mr, u.mem, access)
	return true
}

// invalidate leaves the work to kill if the peer invalidates keys itself. Then
// this is an abort or the like, the peer's invalidation may be on its way, and on
// rxe the second of the two would crash the kernel.
func (*windowKey) invalidate(r *region, number uint64) bool {
	if r.use.remote() == 0 || r.conn.peerRevokes {
		return false
	}
	r.conn.qp.Invalidate(number, uint32(r.use.window.Key))
	return true
}

func (k *windowKey) kill(r *region, registered bool) error {
	if !registered || r.use.remote() == 0 {
		return nil
	}
	index := k.window.Key() >> tagBits
	if err := k.window.Close(); err != nil {
		return err
	}
	delete(r.conn.keyed, index)
	return k.allocate(r)
}

func (k *windowKey) free() {
	if k.window != nil {
		_ = k.window.Close() // closing the context frees it at the latest
	}
}
