// Package loginkeys knows how each login key is negotiated, for both ends
// (RFC 7143, sections 6.2 and 13; RFC 7145, section 6).
package loginkeys

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

type kind uint8

const (
	declared kind = iota // one side states it, and the other does not answer
	and
	or
	least
	greatest
	list // the first value of the offer that the other side has too
)

type rule struct {
	kind      kind
	standard  string // the value if nobody offers the key
	low, high int    // the range of a number
}

const minLen, maxLen = 512, 1<<24 - 1

var rules = map[string]rule{
	"InitiatorName":        {},
	"InitiatorAlias":       {},
	"TargetName":           {},
	"TargetAlias":          {},
	"TargetAddress":        {},
	"TargetPortalGroupTag": {},
	"SessionType":          {standard: "Normal"},

	"MaxRecvDataSegmentLength":     {declared, "8192", minLen, maxLen},
	"MaxOutstandingUnexpectedPDUs": {},
	"MaxAHSLength":                 {},

	"AuthMethod":    {kind: list, standard: "None"},
	"HeaderDigest":  {kind: list, standard: "None"},
	"DataDigest":    {kind: list, standard: "None"},
	"TaskReporting": {kind: list, standard: "RFC3720"},

	"InitialR2T":          {kind: or, standard: "Yes"},
	"DataPDUInOrder":      {kind: or, standard: "Yes"},
	"DataSequenceInOrder": {kind: or, standard: "Yes"},
	"ImmediateData":       {kind: and, standard: "Yes"},
	"RDMAExtensions":      {kind: and, standard: "No"},
	"IFMarker":            {kind: and, standard: "No"},
	"OFMarker":            {kind: and, standard: "No"},

	"MaxConnections":                 {least, "1", 1, 65535},
	"MaxOutstandingR2T":              {least, "1", 1, 65535},
	"MaxBurstLength":                 {least, "262144", minLen, maxLen},
	"FirstBurstLength":               {least, "65536", minLen, maxLen},
	"TargetRecvDataSegmentLength":    {least, "8192", minLen, maxLen},
	"InitiatorRecvDataSegmentLength": {least, "8192", minLen, maxLen},
	"ErrorRecoveryLevel":             {least, "0", 0, 2},
	"DefaultTime2Retain":             {least, "20", 0, 3600},
	"DefaultTime2Wait":               {greatest, "2", 0, 3600},
	"iSCSIProtocolLevel":             {least, "1", 0, 31},

	InlineWrite: {least, "0", 0, maxLen},
}

// Known reports whether key has a rule here.
func Known(key string) bool {
	_, ok := rules[key]
	return ok
}

// Declared reports whether key is known and gets no answer.
func Declared(key string) bool { return Known(key) && rules[key].kind == declared }

// Default returns the value that key has if nobody offers it.
func Default(key string) string { return rules[key].standard }

// Resolve returns the result of a known key, given the offer and the other
// side's answer or preference. A declared key's result is its offer, checked.
// Numbers come out in decimal.
func Resolve(key, offer, other string) (string, error) {
	r := rules[key]
	switch {
	case r.kind == list:
		for value := range strings.SplitSeq(offer, ",") {
			if slices.Contains(strings.Split(other, ","), value) {
				return value, nil
			}
		}
		return "", fmt.Errorf("%s has no value that both sides take: %.60q against %.60q", key, offer, other)
	case r.kind == and || r.kind == or:
		return r.boolean(key, offer, other)
	case r.kind != declared:
		return r.number(key, offer, other)
	case r.high > 0:
		return r.number(key, offer, offer)
	}
	return offer, nil
}

func (r rule) boolean(key, a, b string) (string, error) {
	for _, value := range []string{a, b} {
		if value != "Yes" && value != "No" {
			return "", fmt.Errorf("%s is %.40q, not Yes or No", key, value)
		}
	}
	if a == b || (a == "Yes") == (r.kind == or) {
		return a, nil
	}
	return b, nil
}

func (r rule) number(key, a, b string) (string, error) {
	var n [2]int
	for i, value := range []string{a, b} {
		var err error
		if n[i], err = pdu.ParseNumber(value); err != nil || n[i] < r.low || n[i] > r.high {
			return "", fmt.Errorf("%s is %.40q, not a number from %d to %d", key, value, r.low, r.high)
		}
	}
	if r.kind == greatest {
		return strconv.Itoa(max(n[0], n[1])), nil
	}
	return strconv.Itoa(min(n[0], n[1])), nil
}
