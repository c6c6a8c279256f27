// Package login is the target's side of the iSCSI login phase (RFC 7143,
// section 6.3). It turns requests into responses, and does no I/O.
package login

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// MaxText limits the text of all requests of one login together.
	MaxText = 64 << 10
	// MaxReplyData is the longest data segment of a response. Longer text is
	// continued, which only a flood of unknown keys brings about.
	MaxReplyData = 2048
)

// Transport is what a connection can do.
type Transport struct {
	// ISER is false for TCP.
	ISER bool
	// ImmediateData is whether commands may carry write data.
	ImmediateData bool
	// MaxInline is the most that iSER agrees to for loginkeys.InlineWrite.
	MaxInline int
	// Window is how many commands the session takes at once.
	Window int
}

// Config is what a login needs of the target.
type Config struct {
	Transport
	TargetName string
	// Portal is the address that the initiator has reached.
	Portal string
	// CHAP, if it has users, admits only them.
	CHAP chap.File
	// Full, if set, says why the first request gets "out of resources".
	Full error
	// Exists reports whether the user has a session with this handle on the initiator port.
	Exists func(port, user string, tsih uint16) bool
	// Admit, if set, may forbid a login that has passed every other check.
	Admit func(Params) error
	// Open starts the session and returns its handle. The final response waits for it.
	Open func(Params) (tsih uint16)
}

// Params is the outcome of a login.
type Params struct {
	InitiatorName string
	// User is the CHAP user, if there is one.
	User      string
	Discovery bool
	// Port names the SCSI initiator port. A later login with the same one
	// replaces the session (RFC 7143, 6.3.5), as far as its User may.
	Port string
	ISID [6]byte
	CID  uint16
	// CmdSN and StatSN are the first of each in the full feature phase.
	CmdSN, StatSN uint32
	// MaxImmediate is the most write data that a command may carry. MaxUnsolicited
	// is the most with the Data-Out behind it, and 0 if there may be none.
	MaxImmediate, MaxUnsolicited int
	// MaxInline is the result of loginkeys.InlineWrite.
	MaxInline int
	// MaxSegment is the longest data segment that the initiator takes, and MaxBurst
	// the longest sequence of them.
	MaxSegment, MaxBurst     int
	HeaderDigest, DataDigest bool
	// BaseCoversImmediate is true if the base of a write buffer is the address
	// of its first byte, rather than of the first that was not immediate.
	BaseCoversImmediate bool
}

// Reply is a Login Response.
type Reply struct {
	Header pdu.Header
	Data   []byte
	// Final is true if the full feature phase begins with this response.
	Final bool
}

// refusal is a reason to fail the login.
type refusal struct {
	status pdu.LoginStatus
	reason string
}

func (r *refusal) Error() string { return r.reason }

func refuse(status pdu.LoginStatus, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// Exchange is one connection's login.
type Exchange struct {
	cfg    Config
	keys   negotiation
	auth   authenticator
	statSN uint32

	started bool
	first   pdu.Login // the first request
	itt     uint32
	cid     uint16
	cmdSN   uint32
	stage   pdu.Stage

	textLen int    // of all requests so far
	request []byte // text that the initiator is continuing
	reply   []byte // text that we are continuing
	names   names  // zero until the first request is whole
}

// New starts a login.
func New(cfg Config) *Exchange {
	e := &Exchange{cfg: cfg, keys: newNegotiation(&cfg), auth: newAuthenticator(cfg.CHAP)}
	if cfg.ISER {
		e.statSN = loginkeys.OurStatSN
	}
	return e
}

// Step answers one PDU. An error ends the login: the caller sends the reply, if
// there is one, and closes the connection.
func (e *Exchange) Step(h *pdu.Header, data []byte) (*Reply, error) {
	var req pdu.Login
	req.Decode(h)
	if !e.started {
		if h.Opcode() != pdu.OpLogin {
			return nil, fmt.Errorf("the first PDU is a %v, not a Login Request", h.Opcode())
		}
		e.started, e.first, e.stage = true, req, req.Current
		e.itt, e.cid, e.cmdSN = h.Get(pdu.ITT), CID(h), h.Get(pdu.CmdSN)
	}
	rsp := pdu.Login{Current: e.stage, ISID: e.first.ISID, TSIH: e.first.TSIH}
	reply := new(Reply)
	r := e.check(h, &req, data)
	if r == nil {
		r = e.take(&req, data)
	}
	if r == nil && !req.Continue {
		n := min(len(e.reply), MaxReplyData)
		reply.Data, e.reply = e.reply[:n], e.reply[n:]
		if rsp.Continue = len(e.reply) > 0; req.Transit && !rsp.Continue && e.auth.state == passed {
			r = e.transit(&rsp, reply)
		}
	}
	if r != nil {
		reply.Data, rsp = nil, pdu.Login{ISID: rsp.ISID, TSIH: rsp.TSIH, Status: r.status}
	}
	e.encode(reply, &rsp)
	if r != nil {
		return reply, r
	}
	return reply, nil
}

// CID returns the connection ID in a Login or Logout Request.
func CID(h *pdu.Header) uint16 { return uint16(h.Get(pdu.TTT) >> 16) }

// check holds a request's header to RFC 7143, 11.12.
func (e *Exchange) check(h *pdu.Header, req *pdu.Login, data []byte) *refusal {
	e.textLen += len(data)
	switch {
	case e.cfg.Full != nil:
		return refuse(pdu.LoginOutOfResources, "%v", e.cfg.Full)
	case h.Opcode() != pdu.OpLogin:
		return refuse(pdu.LoginInvalidRequest, "a %v came during the login", h.Opcode())
	case req.Version != 0:
		return refuse(pdu.LoginBadVersion, "the initiator needs iSCSI version %d or later", req.Version)
	case req.ISID != e.first.ISID, req.TSIH != e.first.TSIH, CID(h) != e.cid, h.Get(pdu.ITT) != e.itt:
		return refuse(pdu.LoginInitiatorError, "the ISID, TSIH, CID or task tag changed during the login")
	case req.Current != e.stage || e.stage > pdu.StageOperational:
		return refuse(pdu.LoginInitiatorError, "a request for stage %d is out of order", req.Current)
	case e.stage != pdu.StageSecurity && e.auth.state != passed:
		return deny("the initiator skipped the security stage, but this target requires CHAP")
	case req.Transit && (req.Continue || req.Next <= req.Current || req.Next == pdu.StageOperational+1):
		return refuse(pdu.LoginInitiatorError, "the flags %#02x ask for no valid change of stage", h.Flags())
	case len(data) > pdu.MaxLoginData:
		return refuse(pdu.LoginInitiatorError, "a request has %d bytes of text, and the limit is %d", len(data), pdu.MaxLoginData)
	case e.textLen > MaxText:
		return refuse(pdu.LoginInitiatorError, "the login has more than %d bytes of text", MaxText)
	case len(e.reply) > 0 && (len(data) > 0 || req.Continue):
		return refuse(pdu.LoginInitiatorError, "the initiator sent text before it had all of ours")
	}
	return nil
}

// take collects a request's text, and answers it once it is whole.
func (e *Exchange) take(req *pdu.Login, data []byte) *refusal {
	if e.request = append(e.request, data...); req.Continue || len(e.reply) > 0 {
		return nil
	}
	offers, err := pdu.ParseText(e.request)
	if err != nil {
		return refuse(pdu.LoginInitiatorError, "%v", err)
	}
	e.request = nil
	answers, r := e.keys.answer(offers, e.stage)
	if r != nil {
		return r
	}
	if e.names == (names{}) {
		if e.names = e.keys.names(); e.names.target != "" {
			answers.Add("TargetPortalGroupTag", PortalGroup)
		}
	}
	more, r := e.decide(offers, req.Transit)
	e.reply = append(answers, more...).Bytes()
	return r
}

// decide looks at who asks for what, and returns the text that follows the answers.
func (e *Exchange) decide(offers pdu.Text, leaving bool) (more pdu.Text, r *refusal) {
	if r := e.names.check(); r != nil {
		return nil, r
	}
	switch {
	case e.keys.names() != e.names:
		return nil, refuse(pdu.LoginInitiatorError, "the TargetName or the SessionType came after the first request")
	case e.stage == pdu.StageSecurity:
		more, r = e.auth.step(offers, leaving)
	default:
		more = e.keys.declare(leaving)
	}
	if r == nil && e.auth.state == passed {
		r = e.admit()
	}
	return more, r
}

// transit moves to the next stage. iSER and our limits are agreed in the operational
// stage, so an initiator that would skip it is led there (RFC 7143, 6.3).
func (e *Exchange) transit(rsp *pdu.Login, reply *Reply) *refusal {
	rsp.Transit = true
	if e.stage == pdu.StageSecurity {
		e.stage, rsp.Next = pdu.StageOperational, pdu.StageOperational
		return nil
	}
	p, r := e.keys.params()
	if r != nil {
		return r
	}
	p.User, p.Port, p.ISID, p.CID, p.CmdSN, p.StatSN = e.auth.user, e.port(), e.first.ISID, e.cid, e.cmdSN, e.statSN+1
	if e.cfg.Admit != nil {
		if err := e.cfg.Admit(p); err != nil {
			return refuse(pdu.LoginForbidden, "%v", err)
		}
	}
	rsp.Next, rsp.TSIH, reply.Final = pdu.StageFullFeature, e.cfg.Open(p), true
	return nil
}

func (e *Exchange) encode(reply *Reply, rsp *pdu.Login) {
	h := &reply.Header
	h.Reset(pdu.OpLoginResponse, 0)
	rsp.Encode(h)
	h.SetDataLen(len(reply.Data))
	h.Set(pdu.ITT, e.itt)
	h.Set(pdu.StatSN, e.statSN)
	h.Set(pdu.ExpCmdSN, e.cmdSN)
	h.Set(pdu.MaxCmdSN, e.cmdSN+uint32(e.cfg.Window)-1)
	e.statSN++
}
