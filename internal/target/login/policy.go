package login

import (
	"maps"
	"strconv"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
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
	authKey    = policy{stages: inSecurity} // the authenticator reads it
	rejected   = policy{inEither, pdu.Reject, true}
)

// policies is for iSER without CHAP. The tables below it have the differences.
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

	"MaxRecvDataSegmentLength":         {stages: inOperational}, // iSER ignores it (RFC 7145, 6.2)
	"MaxOutstandingUnexpectedPDUs":     {stages: inOperational}, // we send none
	"MaxAHSLength":                     {stages: inOperational}, // nor any of these
	"TaggedBufferForSolicitedDataOnly": {stages: inOperational},
	"iSERHelloRequired":                {stages: inOperational},
	"X#NodeArchitecture":               {stages: inOperational},
}

var tcpPolicies = map[string]policy{
	"RDMAExtensions":                 {stages: inOperational, ours: "No"},
	"TargetRecvDataSegmentLength":    {inOperational, pdu.Irrelevant, true},
	"InitiatorRecvDataSegmentLength": {inOperational, pdu.Irrelevant, true},
	"HeaderDigest":                   {stages: inOperational, ours: "None,CRC32C"},
	"DataDigest":                     {stages: inOperational, ours: "None,CRC32C"},
	"InitialR2T":                     {stages: inOperational, ours: "No"},
}

var chapPolicies = map[string]policy{
	"AuthMethod": {stages: inSecurity, ours: "CHAP"},
	"CHAP_A":     authKey, "CHAP_I": authKey, "CHAP_C": authKey, "CHAP_N": authKey, "CHAP_R": authKey,
}

func policiesFor(cfg *Config) map[string]policy {
	all := maps.Clone(policies)
	if cfg.ISER {
		all[loginkeys.InlineWrite] = policy{stages: inOperational, ours: strconv.Itoa(cfg.MaxInline)}
	} else {
		maps.Copy(all, tcpPolicies)
	}
	if len(cfg.CHAP.Users) > 0 {
		maps.Copy(all, chapPolicies)
	}
	if !cfg.ImmediateData {
		all["ImmediateData"] = policy{stages: inOperational, ours: "No"}
	}
	return all
}
