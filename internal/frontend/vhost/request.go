package vhost

import (
	"errors"
	"fmt"
)

// The feature bits of virtio that do not depend on the device.
const (
	featureIndirect       = 1 << 28
	featureProtocol       = 1 << 30
	featureVersion1       = 1 << 32
	featureAccessPlatform = 1 << 33
	featurePacked         = 1 << 34
)

// FeatureEventIndex lets each side say when it next wants to hear of the other. A Device may offer it.
const FeatureEventIndex = 1 << 29

// The protocol features of vhost-user.
const (
	protocolMultiQueue = 1 << 0
	protocolReplyAck   = 1 << 3
	protocolChannel    = 1 << 5
	protocolConfig     = 1 << 9
	protocolInflight   = 1 << 12
	protocolSlots      = 1 << 15
)

func (d *Device) protocolFeatures() uint64 {
	const always = protocolMultiQueue | protocolReplyAck | protocolInflight
	if d.Config == nil {
		return always
	}
	return always | protocolChannel | protocolConfig | protocolSlots // libblkio needs the last too
}

// varies stands for a count that the handler checks.
const varies = -1

// requests has every request that a front end may send.
var requests = map[uint32]struct {
	name         string
	payload, fds int
	handle       func(c *conn, m, reply *message) error
}{
	1:  {"GET_FEATURES", 0, 0, (*conn).getFeatures},
	2:  {"SET_FEATURES", 8, 0, (*conn).setFeatures},
	3:  {"SET_OWNER", 0, 0, ignore},
	4:  {"RESET_OWNER", 0, 0, ignore}, // as the specification advises
	5:  {"SET_MEM_TABLE", varies, varies, (*conn).setMemTable},
	8:  {"SET_VRING_NUM", 8, 0, onRing(setNum)},
	9:  {"SET_VRING_ADDR", 40, 0, onRing(setAddr)},
	10: {"SET_VRING_BASE", 8, 0, onRing(setBase)},
	11: {"GET_VRING_BASE", 8, 0, onRing(getBase)},
	12: {"SET_VRING_KICK", 8, varies, (*conn).setKick},
	13: {"SET_VRING_CALL", 8, varies, (*conn).setCall},
	14: {"SET_VRING_ERR", 8, varies, (*conn).setErr},
	15: {"GET_PROTOCOL_FEATURES", 0, 0, (*conn).getProtocolFeatures},
	16: {"SET_PROTOCOL_FEATURES", 8, 0, (*conn).setProtocolFeatures},
	17: {"GET_QUEUE_NUM", 0, 0, (*conn).getQueueNum},
	18: {"SET_VRING_ENABLE", 8, 0, onRing(setEnable)},
	21: {"SET_BACKEND_REQ_FD", 0, 1, (*conn).setChannel},
	24: {"GET_CONFIG", varies, 0, (*conn).getConfig},
	25: {"SET_CONFIG", varies, 0, (*conn).setConfig},
	31: {"GET_INFLIGHT_FD", inflightPayloadLen, 0, (*conn).getInflight},
	32: {"SET_INFLIGHT_FD", inflightPayloadLen, 1, (*conn).setInflight},
	36: {"GET_MAX_MEM_SLOTS", 0, 0, (*conn).getMaxSlots},
	37: {"ADD_MEM_REG", slotPayloadLen, 1, (*conn).addSlot},
	38: {"REM_MEM_REG", slotPayloadLen, varies, (*conn).removeSlot},
}

func (c *conn) handle(m, reply *message) (err error) {
	r, known := requests[m.request]
	switch {
	case !known:
		return fmt.Errorf("request %d of vhost-user is not supported", m.request)
	case r.payload != varies && len(m.payload) != r.payload:
		err = fmt.Errorf("its payload has %d bytes, not %d", len(m.payload), r.payload)
	case r.fds != varies:
		err = m.wantFDs(r.fds)
	}
	if err == nil {
		err = r.handle(c, m, reply)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	return nil
}

func ignore(_ *conn, _, _ *message) error { return nil }

func (c *conn) getFeatures(_, reply *message) error {
	reply.payload = le.AppendUint64(nil, c.device.Features|featureIndirect|featureProtocol|featureVersion1)
	return nil
}

// setFeatures takes bits that were never offered, since QEMU offers the guest some of its own.
func (c *conn) setFeatures(m, _ *message) error {
	features := le.Uint64(m.payload)
	if features&(FeatureEventIndex&^c.device.Features|featureAccessPlatform|featurePacked) != 0 {
		return errors.New("only plain split virtqueues are supported; give the device packed=off, iommu_platform=off and event_idx=off")
	}
	return c.paused(func() error {
		c.features, c.hasFeatures = features, true
		return nil
	})
}

func (c *conn) getProtocolFeatures(_, reply *message) error {
	reply.payload = le.AppendUint64(nil, c.device.protocolFeatures())
	return nil
}

func (c *conn) setProtocolFeatures(m, _ *message) error {
	c.protocolFeatures = le.Uint64(m.payload)
	if extra := c.protocolFeatures &^ c.device.protocolFeatures(); extra != 0 {
		return fmt.Errorf("the bits %#x were not offered", extra)
	}
	return nil
}

func (c *conn) getQueueNum(_, reply *message) error {
	reply.payload = le.AppendUint64(nil, uint64(len(c.rings)))
	return nil
}
