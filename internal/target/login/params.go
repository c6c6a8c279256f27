package login

import (
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// MaxTCPData is the longest data segment that we take over TCP.
	MaxTCPData = 256 << 10

	// The longest data segments that we send over iSER after the login. In a normal
	// session ib_iser and libiscsi have no room for more, whatever they negotiate.
	// The other is the least that an initiator can declare, and holds our whole
	// answer to SendTargets.
	iserSegment          = 128
	iserDiscoverySegment = 512
)

// params returns the part of the outcome that the keys decide.
func (n *negotiation) params() (Params, *refusal) {
	p := Params{InitiatorName: n.names().initiator, Discovery: n.names().discovery(), MaxBurst: n.number("MaxBurstLength")}
	if n.ImmediateData && n.value("ImmediateData") == "Yes" {
		p.MaxImmediate = n.number("FirstBurstLength")
	}
	if n.ISER {
		return n.iserParams(p)
	}
	return n.tcpParams(p)
}

func (n *negotiation) iserParams(p Params) (Params, *refusal) {
	p.MaxImmediate, p.MaxSegment = min(p.MaxImmediate, n.number("TargetRecvDataSegmentLength")), iserSegment
	switch {
	case n.value("iSERHelloRequired") == "Yes":
		return p, refuse(pdu.LoginInitiatorError, "%q requires iSER Hello messages, which this target lacks", p.InitiatorName)
	case p.Discovery: // it does not offer RDMAExtensions (RFC 7145, 5.1)
		p.MaxSegment = iserDiscoverySegment
	case n.value("RDMAExtensions") != "Yes":
		return p, refuse(pdu.LoginMissingParameter, "%q did not offer RDMAExtensions=Yes", p.InitiatorName)
	}
	// The standard's default is No (RFC 7145, 6.9), but ib_iser and libiscsi leave
	// the key out and act as if it were Yes.
	p.BaseCoversImmediate = n.value("TaggedBufferForSolicitedDataOnly") == "No"
	p.MaxInline = n.number(loginkeys.InlineWrite)
	return p, nil
}

func (n *negotiation) tcpParams(p Params) (Params, *refusal) {
	const key = "MaxRecvDataSegmentLength"
	segment, err := loginkeys.Resolve(key, n.value(key), "")
	if err != nil {
		return p, refuse(pdu.LoginInitiatorError, "%v", err)
	}
	n.results[key] = segment
	p.MaxSegment = n.number(key)
	p.HeaderDigest, p.DataDigest = n.value("HeaderDigest") == "CRC32C", n.value("DataDigest") == "CRC32C"
	if !p.Discovery && n.value("InitialR2T") == "No" {
		p.MaxUnsolicited = n.number("FirstBurstLength")
	}
	return p, nil
}
