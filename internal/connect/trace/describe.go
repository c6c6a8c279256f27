package trace

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// description is the kind of a PDU, and then its fields as name=value.
type description struct{ strings.Builder }

func (d *description) printf(format string, args ...any) { fmt.Fprintf(d, format, args...) }

func (d *description) field(name string, value any) {
	d.printf(" %s=%s", name, word(fmt.Sprint(value)))
}

// word quotes text unless it is printable and cannot be taken for two fields.
func word(text string) string {
	if quoted := strconv.Quote(text); len(quoted) > len(text)+2 || strings.Contains(text, " ") {
		return quoted
	}
	return text
}

// named adds a code, with its name if it has one.
func (d *description) named(field string, code uint8, names map[uint8]string) {
	if name, ok := names[code]; ok {
		d.field(field, name)
	} else {
		d.field(field, code)
	}
}

func (d *description) flag(name string, set bool) {
	if set {
		d.printf(" %s", name)
	}
}

func (d *description) tag(name string, tag uint32) {
	if tag != pdu.NoTag {
		d.printf(" %s=%#x", name, tag)
	}
}

// begin adds what all PDUs have (RFC 7143, 11.2.1).
func begin(h *pdu.Header) *description {
	d := new(description)
	d.WriteString(h.Opcode().String())
	d.tag("itt", h.Get(pdu.ITT))
	if h.Opcode() < pdu.OpNOPIn { // the first of a target's opcodes
		d.printf(" cmdsn=%d expstatsn=%d", h.Get(pdu.CmdSN), h.Get(pdu.ExpStatSN))
	} else {
		d.printf(" statsn=%d expcmdsn=%d maxcmdsn=%d", h.Get(pdu.StatSN), h.Get(pdu.ExpCmdSN), h.Get(pdu.MaxCmdSN))
	}
	return d
}

// The codes of RFC 7143, sections 11.5 to 11.17.
var (
	stages = map[uint8]string{
		uint8(pdu.StageSecurity): "security", uint8(pdu.StageOperational): "operational", uint8(pdu.StageFullFeature): "full-feature",
	}
	functions = map[uint8]string{
		pdu.FunctionAbortTask: "abort-task", pdu.FunctionAbortTaskSet: "abort-task-set",
		pdu.FunctionClearTaskSet: "clear-task-set", pdu.FunctionLUNReset: "lun-reset",
	}
	outcomes = map[uint8]string{
		pdu.FunctionComplete: "complete", pdu.FunctionNoTask: "no-such-task",
		pdu.FunctionNoLUN: "no-such-lun", pdu.FunctionNotSupported: "not-supported",
	}
	asyncEvents = map[uint8]string{
		pdu.AsyncSCSI: "scsi", pdu.AsyncLogout: "log-out", pdu.AsyncDropConnection: "drop-connection",
		pdu.AsyncDropSession: "drop-session", pdu.AsyncNegotiate: "negotiate",
	}
	rejections = map[uint8]string{
		pdu.RejectDataDigest: "data-digest", pdu.RejectProtocolError: "protocol-error", pdu.RejectNotSupported: "not-supported",
		pdu.RejectImmediate: "too-many-immediate", pdu.RejectTaskInUse: "task-in-use", pdu.RejectInvalidField: "invalid-field",
	}
	logoutReasons  = map[uint8]string{0: "close-session", 1: "close-connection"}
	logoutOutcomes = map[uint8]string{0: "closed"}
)

// describe is for a PDU that belongs to no command. keys is that of its direction.
func describe(h *pdu.Header, data []byte, keys *keyStream) string {
	d := begin(h)
	switch h.Opcode() {
	case pdu.OpLogin, pdu.OpLoginResponse:
		d.login(h)
		keys.show(d, data, h.Flags()&pdu.FlagContinue != 0)
	case pdu.OpText, pdu.OpTextResponse:
		d.tag("ttt", h.Get(pdu.TTT))
		d.flag("final", h.Flags()&pdu.FlagFinal != 0)
		d.flag("continue", h.Flags()&pdu.FlagContinue != 0)
		keys.show(d, data, h.Flags()&pdu.FlagContinue != 0)
	case pdu.OpNOPOut, pdu.OpNOPIn:
		d.tag("ttt", h.Get(pdu.TTT))
	case pdu.OpTaskManagement:
		d.lun(h)
		d.named("function", h.Function(), functions)
		d.tag("task", h.Get(pdu.ReferencedITT))
	case pdu.OpTaskManagementResponse:
		d.named("response", h.Response(), outcomes)
	case pdu.OpLogout:
		d.named("reason", h.Function(), logoutReasons)
	case pdu.OpLogoutResponse:
		d.named("response", h.Response(), logoutOutcomes)
	case pdu.OpAsync:
		if d.named("event", h.AsyncEvent(), asyncEvents); h.AsyncEvent() == pdu.AsyncSCSI {
			d.lun(h)
			d.sense(pdu.Sense(data))
		}
	case pdu.OpReject:
		if d.named("reason", h.Response(), rejections); len(data) >= pdu.HeaderLen {
			rejected := (*pdu.Header)(data)
			d.field("rejected", rejected.Opcode())
			d.tag("task", rejected.Get(pdu.ITT))
		}
	default:
		d.field("bytes", len(data))
	}
	return d.String()
}

func (d *description) login(h *pdu.Header) {
	var l pdu.Login
	l.Decode(h)
	d.printf(" isid=%x tsih=%d", l.ISID, l.TSIH)
	if d.named("stage", uint8(l.Current), stages); l.Transit {
		d.named("next", uint8(l.Next), stages)
	}
	d.flag("continue", l.Continue)
	if h.Opcode() == pdu.OpLoginResponse {
		d.field("status", l.Status)
	}
}
