package vhost

import (
	"cmp"
	"errors"
	"hash/fnv"
	"runtime/debug"
)

// A guest can outlive a logout, and with it every file of ours. So the end of its
// in-flight region holds what a later login must know about it.
const (
	volumeAt     = 0  // a hash of Device.Volume
	sizeAt       = 8  // the largest Device.Size so far
	lostWritesAt = 16 // 1 until the guest has heard of them
	cacheModeAt  = 20 // see Queue.WriteBack
	trailerLen   = 24
)

var errOtherVolume = errors.New("the guest was running on another volume, or with other PI; log in as before, or restart the guest")

// trailer returns nil if there is no region.
func (r *inflightRegion) trailer() []byte { return r.bytes[max(len(r.bytes)-trailerLen, 0):] }

func hashOf(volume string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(volume))
	return hash.Sum64()
}

// claimVolume keeps a guest's writes off a LUN that has taken the place of its own.
func (c *conn) claimVolume() (err error) {
	err = errFault
	defer c.survive(debug.SetPanicOnFault(true))
	trailer, hash, size := c.inflight.trailer(), hashOf(c.device.Volume), uint64(c.device.Size())
	was := le.Uint64(trailer[volumeAt:])
	if was != 0 && was != hash && was != hashOf(cmp.Or(c.device.FormerVolume, c.device.Volume)) || size < le.Uint64(trailer[sizeAt:]) {
		return errOtherVolume
	}
	le.PutUint64(trailer[volumeAt:], hash)
	le.PutUint64(trailer[sizeAt:], size)
	c.lostWrites.Store(trailer[lostWritesAt] != 0)
	if kept := uint32(trailer[cacheModeAt]); kept == cacheWriteThrough || c.cacheMode.Load() == cacheUnknown {
		c.cacheMode.Store(kept) // getConfig may have taken a running guest for a new one
	}
	c.keepCacheMode()
	return nil
}

func (c *conn) keepCacheMode() {
	defer c.survive(debug.SetPanicOnFault(true))
	if c.inflight.bytes != nil {
		storePair(c.inflight.trailer()[cacheModeAt:], uint16(c.cacheMode.Load()), 0)
	}
}

func (c *conn) markLostWrites(mark uint16) {
	defer c.survive(debug.SetPanicOnFault(true))
	if c.lostWrites.Store(mark != 0); c.inflight.bytes != nil {
		storePair(c.inflight.trailer()[lostWritesAt:], mark, 0)
	}
}

// LostWrites reports whether an earlier Session of this guest closed with lost writes.
func (q *Queue) LostWrites() bool { return q.conn.lostWrites.Load() }

// ForgetLostWrites is for the goroutine of Session.Serve, once the guest has heard of them.
func (q *Queue) ForgetLostWrites() { q.conn.markLostWrites(0) }
