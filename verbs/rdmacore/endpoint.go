//go:build cgo

package rdmacore

import (
	"cmp"
	"context"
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
)

// endpoint is an ID that has a device. The connection takes over all of it.
type endpoint struct {
	id     *ibv.ID
	device ibv.Device
	keying
	caps          verbs.Caps
	local, remote net.Addr
	request       *verbs.Params // nil on the connecting side
	locked        account
}

// newEndpoint takes over id, and releases it if it fails. Only a self-test gives keys.
func (p Provider) newEndpoint(ctx context.Context, id *ibv.ID, request *verbs.Params, keys *keying) (_ *endpoint, err error) {
	e := &endpoint{
		id: id, request: request,
		local: net.TCPAddrFromAddrPort(id.LocalAddr()), remote: net.TCPAddrFromAddrPort(id.RemoteAddr()),
	}
	if e.device, err = id.Device(); keys != nil {
		e.keying = *keys
	} else if err == nil {
		e.keying, err = p.pickKeying(ctx, id, &e.device, request != nil)
	}
	if err != nil {
		e.Reject()
		return nil, err
	}
	d := &e.device
	if request != nil {
		*request = requestParams(d, *request)
	}
	e.caps = verbs.Caps{
		Registration:     e.mode.String(),
		RemoteInvalidate: e.revocable,
		Warning:          e.warning(d.Name),
		SinkNeedsKey:     d.IWARP,
		MaxSendQueue:     min(maxSendQueue, d.MaxRequests, d.MaxCompletions/2),
		MaxRegionLen:     maxRegionLen,
		MaxRegionMemory:  maxRegionMemory,
		MaxIRD:           readLimit(d.MaxIRD),
		MaxORD:           readLimit(d.MaxORD),
	}
	if e.mode == signatureKeys {
		e.caps.Registration = "signature-key"
		e.caps.MaxSendQueue = min(e.caps.MaxSendQueue/ibv.SignatureEntries, ibv.MaxSignatureRequests)
	}
	e.locked.takeShare(&e.caps, request != nil)
	return e, nil
}

// readLimit returns how many of a device's Reads a handshake may ask for. librdmacm
// keeps that limit in 8 bits. If that leaves none, the handshake finds out; see narrowed.
func readLimit(reported int) int { return min(cmp.Or(reported%256, reported), maxReads) }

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
