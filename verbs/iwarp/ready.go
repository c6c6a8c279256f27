package iwarp

// ready is a set of the empty messages by which the connecting side can say that it is
// ready to receive, in the peer-to-peer model (RFC 6581, 9.2).
type ready uint8

// In the order in which we prefer them. A Write needs neither an answer nor a receive.
const (
	readyWrite ready = 1 << iota
	readyRead
	readySend
)

// choose returns the one that we prefer, or none of none.
func (r ready) choose() ready { return r & -r }

// emptySTag goes in an empty Write or Read. Nobody may check it (RFC 5041, 5.2; RFC 5040, 5.2.1),
// but siw's source warns of adapters that treat 0 apart. siw and cxgb4 use 1.
const emptySTag = 1

// stageEmpty stages the ready message, or the empty Write of a Nudge. The caller has the token and holds c.mu.
func (c *conn) stageEmpty(kind ready) (done bool, err error) {
	t := &c.tx
	m := message{header: header{tagged: true, opcode: opWrite, stag: emptySTag}}
	// Only the first message is a Read or a Send. It has the buffer to itself, so no MSN is taken twice.
	switch kind {
	case readyRead:
		req := readRequest{sink: emptySTag, source: emptySTag}
		req.encode(&t.request)
		t.requestList[0] = t.request[:]
		m = message{header: t.untagged(queueRead, opReadRequest), list: t.requestList[:], left: readRequestLen}
		c.readyReads = 1
	case readySend:
		m.header = t.untagged(queueSend, opSend)
	}
	return c.stageMessage(&m)
}

// readyResponse takes the answer to our empty Read.
func (r *receiver) readyResponse(h *header, payload []byte) error {
	if len(payload) > 0 || !h.last {
		return violate(termBounds, "a Read Response of %d bytes or more to an empty Read", max(len(payload), 1))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readyReads = 0
	r.dirty, r.queued = true, true // a Read may wait for the ORD
	return nil
}
