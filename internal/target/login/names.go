package login

import (
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// MaxNameLen is the size of the longest iSCSI name (RFC 7143, 4.2.7.1).
	MaxNameLen = 223

	portalGroup = "1"
)

// checkNames decides on the first request: who asks for what (RFC 7143, 6.3.1).
func (e *Exchange) checkNames() *refusal {
	initiator, target := e.keys.value("InitiatorName"), e.keys.value("TargetName")
	switch kind := e.keys.value("SessionType"); {
	case initiator == "":
		return refuse(pdu.LoginMissingParameter, "the first request has no InitiatorName")
	case len(initiator) > MaxNameLen:
		return refuse(pdu.LoginInitiatorError, "the InitiatorName is longer than %d bytes", MaxNameLen)
	case kind != "Normal":
		return refuse(pdu.LoginBadSessionType, "%q asks for a session of type %.40q", initiator, kind)
	case target == "":
		return refuse(pdu.LoginMissingParameter, "%q names no target", initiator)
	case !strings.EqualFold(target, e.cfg.TargetName):
		return refuse(pdu.LoginNotFound, "%q asks for the target %.223q, but this is %q", initiator, target, e.cfg.TargetName)
	case e.first.TSIH == 0:
		return nil
	case e.cfg.Exists(e.port(), e.first.TSIH):
		return refuse(pdu.LoginTooManyConnections, "%q asks for a second connection in its session", initiator)
	}
	return refuse(pdu.LoginNoSession, "%q asks to join a session that does not exist", initiator)
}

// port returns the name of the initiator port. iSCSI names have no case.
func (e *Exchange) port() string {
	return fmt.Sprintf("%s,i,0x%x", strings.ToLower(e.keys.value("InitiatorName")), e.first.ISID)
}
