package login

import (
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// MaxNameLen is the size of the longest iSCSI name (RFC 7143, 4.2.7.1).
	MaxNameLen = 223
	// PortalGroup is the tag of the one group that has all portals.
	PortalGroup = "1"
)

// names is who asks for what. The first request says it (RFC 7143, 6.3.1).
type names struct{ initiator, target, kind string }

func (n *negotiation) names() names {
	return names{n.value("InitiatorName"), n.value("TargetName"), n.value("SessionType")}
}

func (n names) discovery() bool { return n.kind == "Discovery" }

// check refuses names that no target would take.
func (n names) check() *refusal {
	switch {
	case n.initiator == "":
		return refuse(pdu.LoginMissingParameter, "the first request has no InitiatorName")
	case len(n.initiator) > MaxNameLen:
		return refuse(pdu.LoginInitiatorError, "the InitiatorName is longer than %d bytes", MaxNameLen)
	case n.discovery():
	case n.kind != "Normal":
		return refuse(pdu.LoginBadSessionType, "%q asks for a session of type %.40q", n.initiator, n.kind)
	case n.target == "":
		return refuse(pdu.LoginMissingParameter, "%q names no target", n.initiator)
	}
	return nil
}

// admit refuses a login for what is not here. That tells what is, so it waits
// for the authentication.
func (e *Exchange) admit() *refusal {
	switch initiator, target := e.names.initiator, e.names.target; {
	case target != "" && !strings.EqualFold(target, e.cfg.TargetName):
		return refuse(pdu.LoginNotFound, "%q asks for the target %.223q, but this is %q", initiator, target, e.cfg.TargetName)
	case e.first.TSIH == 0:
		return nil
	case e.cfg.Exists(e.port(), e.auth.user, e.first.TSIH):
		return refuse(pdu.LoginTooManyConnections, "%q asks for a second connection in its session", initiator)
	}
	return refuse(pdu.LoginNoSession, "%q asks to join a session that does not exist", e.names.initiator)
}

// port returns the name of the initiator port. iSCSI names have no case. A
// discovery session that names no target has a port apart, at each portal
// (RFC 7143, 7.4.2.1).
func (e *Exchange) port() string {
	port := fmt.Sprintf("%s,i,0x%x", strings.ToLower(e.names.initiator), e.first.ISID)
	if e.names.target == "" {
		port += " at " + e.cfg.Portal
	}
	return port
}
