//go:build cgo

package rdmacore

import (
	"errors"
	"fmt"
	"net"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

const (
	maxSendQueue  = 4096
	maxRegions    = 1 << 16
	maxRegionLen  = 1 << 30
	maxMessageLen = 1 << 20
	// maxReads is the most that the handshake's fields hold; 255 means "any".
	maxReads = 254

	// signatureKeys is the mode that PIOffload selects.
	signatureKeys = Standing + 1
)

// endpoint is an ID that has a device. The connection takes over all of it.
type endpoint struct {
	id            *ibv.ID
	device        ibv.Device
	mode          Registration // never Auto
	caps          verbs.Caps
	local, remote net.Addr
	request       *verbs.Params // nil on the connecting side
	locked        account
}

// newEndpoint takes over id, and releases it if it fails.
func (p Provider) newEndpoint(id *ibv.ID, request *verbs.Params) (_ *endpoint, err error) {
	e := &endpoint{
		id: id, request: request,
		local: net.TCPAddrFromAddrPort(id.LocalAddr()), remote: net.TCPAddrFromAddrPort(id.RemoteAddr()),
	}
	if e.device, err = id.Device(); err == nil {
		e.mode, err = p.pickMode(&e.device, request != nil)
	}
	if err != nil {
		e.Reject()
		return nil, err
	}
	d := &e.device
	e.caps = verbs.Caps{
		Registration:     e.mode.String(),
		RemoteInvalidate: e.mode == Window || e.mode == signatureKeys,
		SinkNeedsKey:     d.IWARP,
		MaxSendQueue:     min(maxSendQueue, d.MaxRequests, d.MaxCompletions/2),
		MaxRegionLen:     maxRegionLen,
		MaxRegionMemory:  maxRegionMemory,
		MaxIRD:           min(d.MaxIRD, maxReads),
		MaxORD:           min(d.MaxORD, maxReads),
	}
	if e.mode == signatureKeys {
		e.caps.Registration = "signature-key"
		e.caps.MaxSendQueue /= ibv.SignatureEntries
	}
	e.locked.takeShare(&e.caps, request != nil)
	return e, nil
}

// pickMode goes by what the device can do, never by its driver's name.
func (p Provider) pickMode(d *ibv.Device, accepted bool) (Registration, error) {
	// On iWARP the peer writes to the sink of our Read through its local key, which
	// a window cannot stand in for. Only the accepting side of iSER reads.
	windows := d.Windows > 0 && (!d.IWARP || !accepted)
	switch {
	case !d.PortActive:
		return 0, portDown(fmt.Sprintf("%s/%d", d.Name, d.Port))
	case p.Registration > Standing:
		return 0, fmt.Errorf("unknown %v", p.Registration)
	case p.PIOffload && p.Registration != Auto:
		return 0, fmt.Errorf("PI offload has keys of its own, so it cannot use %v registration; leave that at auto", p.Registration)
	case p.PIOffload:
		return signatureKeys, nil
	case p.Registration == Window && !windows:
		return 0, fmt.Errorf("%w with type-2 memory windows: %s has none that serve; use per-io registration", verbs.ErrNoDevice, d.Name)
	case p.Registration != Auto:
		return p.Registration, nil
	case windows:
		return Window, nil
	}
	return PerIO, nil
}

func (e *endpoint) Caps() verbs.Caps     { return e.caps }
func (e *endpoint) LocalAddr() net.Addr  { return e.local }
func (e *endpoint) RemoteAddr() net.Addr { return e.remote }

func (e *endpoint) Request() verbs.Params {
	if e.request == nil {
		return verbs.Params{}
	}
	return *e.request
}

func (e *endpoint) Reject() {
	if e.request != nil {
		e.id.Reject()
	}
	e.release()
}

func (e *endpoint) release() {
	e.id.Close()
	e.locked.close()
}

func (e *endpoint) Open(cfg verbs.Config, h verbs.Handler) (verbs.Conn, error) {
	c := newConn(e, cfg, h)
	err := e.checkConfig(&cfg)
	if err == nil {
		err = c.allocate()
	}
	if err != nil {
		c.releaseKeys()
		c.releaseRest()
		return nil, fmt.Errorf("RDMA device %s: %w", e.device.Name, err)
	}
	go c.run()
	return c, nil
}

func (e *endpoint) checkConfig(cfg *verbs.Config) (err error) {
	for _, f := range []struct {
		name               string
		value, least, most int
	}{
		{"send queue depth", cfg.SendQueue, 1, e.caps.MaxSendQueue},
		{"number of receives", cfg.Receives, 0, min(e.device.MaxRequests, e.device.MaxCompletions/2) - spareReceives},
		{"Send length", cfg.SendLen, 0, maxMessageLen},
		{"receive length", cfg.ReceiveLen, 1, maxMessageLen},
		{"number of regions", cfg.Regions, 0, maxRegions},
		{"region length", cfg.RegionLen, min(cfg.Regions, 1), maxRegionLen},
	} {
		if f.value < f.least || f.value > f.most {
			err = errors.Join(err, fmt.Errorf("the %s is %d, but must be %d to %d", f.name, f.value, f.least, f.most))
		}
	}
	return err
}
