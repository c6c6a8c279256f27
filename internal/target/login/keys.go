package login

import (
	"slices"
	"strconv"

	"github.com/iserctl/iserctl/internal/iserwire"
	"github.com/iserctl/iserctl/internal/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// policy is what this target does about a key. Package loginkeys has the rule
// that combines ours with an offer.
type policy struct {
	stages uint8  // where the key may come
	ours   string // empty for a key that the initiator only declares
	fixed  bool   // ours is the answer to any offer
}

const (
	inSecurity    = 1 << pdu.StageSecurity
	inOperational = 1 << pdu.StageOperational
	inEither      = inSecurity | inOperational
)

var (
	maxData    = strconv.Itoa(iserwire.MaxData)
	irrelevant = policy{inSecurity, pdu.Irrelevant, true}
	rejected   = policy{inEither, pdu.Reject, true}
)

var policies = map[string]policy{
	"InitiatorName":  {stages: inEither},
	"InitiatorAlias": {stages: inEither},
	"TargetName":     {stages: inEither},
	"SessionType":    {stages: inEither},

	"AuthMethod": {stages: inSecurity, ours: "None"},
	"CHAP_A":     irrelevant, "CHAP_I": irrelevant, "CHAP_C": irrelevant, "CHAP_N": irrelevant, "CHAP_R": irrelevant,
	"KRB_AP_REQ": irrelevant, "SRP_U": irrelevant, "SRP_A": irrelevant, "SRP_M": irrelevant,
	"SRP_GROUP": irrelevant, "TargetAuth": irrelevant,

	// Only a target sends these, or they are obsolete, or they belong after the login.
	"TargetAlias": rejected, "TargetAddress": rejected, "TargetPortalGroupTag": rejected,
	"IFMarkInt": rejected, "OFMarkInt": rejected, "SendTargets": rejected,

	"RDMAExtensions":                 {stages: inOperational, ours: "Yes"},
	"TargetRecvDataSegmentLength":    {stages: inOperational, ours: maxData},
	"InitiatorRecvDataSegmentLength": {stages: inOperational, ours: maxData},
	"HeaderDigest":                   {stages: inOperational, ours: "None"},
	"DataDigest":                     {stages: inOperational, ours: "None"},
	"IFMarker":                       {stages: inOperational, ours: "No"},
	"OFMarker":                       {stages: inOperational, ours: "No"},

	"InitialR2T":          {stages: inOperational, ours: "Yes"},
	"ImmediateData":       {stages: inOperational, ours: "Yes"},
	"FirstBurstLength":    {stages: inOperational, ours: "65536"},
	"MaxBurstLength":      {stages: inOperational, ours: "16776192"},
	"MaxOutstandingR2T":   {stages: inOperational, ours: "1"},
	"DataPDUInOrder":      {stages: inOperational, ours: "Yes"},
	"DataSequenceInOrder": {stages: inOperational, ours: "Yes"},

	"MaxConnections":     {stages: inOperational, ours: "1"},
	"ErrorRecoveryLevel": {stages: inOperational, ours: "0"},
	"DefaultTime2Wait":   {stages: inOperational, ours: "0"},
	"DefaultTime2Retain": {stages: inOperational, ours: "0"},
	"TaskReporting":      {stages: inOperational, ours: "RFC3720"},
	"iSCSIProtocolLevel": {stages: inOperational, ours: "1"},

	"MaxRecvDataSegmentLength":         {stages: inOperational}, // ignored (RFC 7145, 6.2)
	"MaxOutstandingUnexpectedPDUs":     {stages: inOperational}, // we send none
	"MaxAHSLength":                     {stages: inOperational}, // nor any of these
	"TaggedBufferForSolicitedDataOnly": {stages: inOperational},
	"iSERHelloRequired":                {stages: inOperational},
	"X#NodeArchitecture":               {stages: inOperational},
}

// negotiation holds the keys of one login.
type negotiation struct {
	immediateData bool
	offered       map[string]string
	results       map[string]string
}

func newNegotiation(immediateData bool) negotiation {
	return negotiation{immediateData, make(map[string]string), make(map[string]string)}
}

// value returns what holds for key now.
func (n *negotiation) value(key string) string {
	if v, ok := n.results[key]; ok {
		return v
	}
	return loginkeys.Default(key)
}

// number is value for a key whose result was checked as a number.
func (n *negotiation) number(key string) int {
	v, _ := strconv.Atoi(n.value(key))
	return v
}

// answer takes the keys of one request.
func (n *negotiation) answer(offers pdu.Text, stage pdu.Stage) (pdu.Text, *refusal) {
	var answers pdu.Text
	for _, offer := range offers {
		answer, r := n.settle(offer, stage)
		if r != nil {
			return nil, r
		}
		if answer != "" {
			answers.Add(offer.Key, answer)
		}
	}
	// The first burst must not exceed the others, in whatever order the keys came.
	const first = "FirstBurstLength"
	i := slices.IndexFunc(answers, func(p pdu.Pair) bool { return p.Key == first && p.Value != pdu.Reject })
	if i >= 0 && n.number(first) > n.number("MaxBurstLength") {
		n.results[first] = n.value("MaxBurstLength")
		answers[i].Value = n.results[first]
	}
	return answers, nil
}

// settle returns the answer to one offer, which is empty if it needs none.
func (n *negotiation) settle(offer pdu.Pair, stage pdu.Stage) (string, *refusal) {
	key := offer.Key
	p, known := policies[key]
	earlier, repeated := n.offered[key]
	n.offered[key] = offer.Value
	switch {
	case repeated && p.stages == inEither && p.ours == "" && earlier == offer.Value:
		return "", nil // libiscsi states the names again in each stage
	case repeated:
		return "", refuse(pdu.LoginInitiatorError, "the key %q came twice", key)
	case offer.Value == pdu.Reject, offer.Value == pdu.Irrelevant, offer.Value == pdu.NotUnderstood:
		return "", refuse(pdu.LoginInitiatorError, "%q answers an offer that the target did not make", key)
	case !known:
		return pdu.NotUnderstood, nil
	case p.stages&(1<<stage) == 0:
		return "", refuse(pdu.LoginInitiatorError, "the key %q does not belong in stage %d", key, stage)
	case p.fixed:
		return p.ours, nil
	case p.ours == "":
		n.results[key] = offer.Value
		return "", nil
	case key == "ImmediateData" && !n.immediateData:
		p.ours = "No"
	}
	result, err := loginkeys.Resolve(key, offer.Value, p.ours)
	switch {
	case err == nil:
		n.results[key] = result
		return result, nil
	case key == "AuthMethod":
		return "", refuse(pdu.LoginAuthFailed, "the initiator insists on authentication, which this target does not offer")
	case key == "HeaderDigest", key == "DataDigest":
		return pdu.Irrelevant, nil // iSER has none, whatever is offered (RFC 7145, 6.1)
	}
	return pdu.Reject, nil
}

// conclude adds to the last answers what the initiator did not ask about and we
// cannot leave at its default. A No to ImmediateData needs no reply.
func (n *negotiation) conclude(answers pdu.Text) pdu.Text {
	const key = "ImmediateData"
	if _, offered := n.offered[key]; !offered && !n.immediateData {
		n.offered[key] = "No"
		answers.Add(key, "No")
	}
	return answers
}

// params returns the part of the outcome that the keys decide.
func (n *negotiation) params() (Params, *refusal) {
	p := Params{InitiatorName: n.value("InitiatorName")}
	switch {
	case n.value("RDMAExtensions") != "Yes":
		return p, refuse(pdu.LoginMissingParameter, "%q did not offer RDMAExtensions=Yes", p.InitiatorName)
	case n.value("iSERHelloRequired") == "Yes":
		return p, refuse(pdu.LoginInitiatorError, "%q requires iSER Hello messages, which this target lacks", p.InitiatorName)
	}
	if n.immediateData && n.value("ImmediateData") == "Yes" {
		p.MaxImmediate = min(n.number("FirstBurstLength"), n.number("TargetRecvDataSegmentLength"))
	}
	// The standard's default is No (RFC 7145, 6.9), but ib_iser and libiscsi leave
	// the key out and act as if it were Yes.
	p.BaseCoversImmediate = n.value("TaggedBufferForSolicitedDataOnly") == "No"
	return p, nil
}
