package iscsi

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Keys is the result of a login: what was negotiated, and what the target
// declared. A declared text is the target's own and may hold any bytes.
type Keys map[string]string

// Get returns the result of key, or the standard's default.
func (k Keys) Get(key string) string {
	if value, ok := k[key]; ok {
		return value
	}
	return loginkeys.Default(key)
}

// Bool returns the result of a Yes or No key.
func (k Keys) Bool(key string) bool { return k.Get(key) == "Yes" }

// Int returns the result of a numeric key, or 0 for any other.
func (k Keys) Int(key string) int {
	n, _ := strconv.Atoi(k.Get(key))
	return n
}

// sessionOffer holds the operational keys that no transport changes. With the
// transport's, it leaves a target nothing to propose, which saves round trips.
var sessionOffer = append(pdu.Text{
	{Key: "MaxConnections", Value: "1"},
	{Key: "MaxOutstandingR2T", Value: "1"},
	{Key: "DataPDUInOrder", Value: "Yes"},
	{Key: "DataSequenceInOrder", Value: "Yes"},
}, recoveryOffer...)

// recoveryOffer is the part of sessionOffer that a discovery session has too.
var recoveryOffer = pdu.Text{
	{Key: "ErrorRecoveryLevel", Value: "0"},
	{Key: "DefaultTime2Wait", Value: "2"},
	{Key: "DefaultTime2Retain", Value: "0"},
}

// negotiation tracks the keys of one login (RFC 7143, 6.2).
type negotiation struct {
	sent   map[string]string // no key may go out twice
	result Keys
}

func newNegotiation() negotiation { return negotiation{map[string]string{}, Keys{}} }

// offer records keys that are about to be sent.
func (n *negotiation) offer(text pdu.Text) {
	for _, p := range text {
		n.sent[p.Key] = p.Value
		// A boolean offer that settles the result may get no answer (6.2.2).
		yes, errYes := loginkeys.Resolve(p.Key, p.Value, "Yes")
		no, errNo := loginkeys.Resolve(p.Key, p.Value, "No")
		if !loginkeys.Declared(p.Key) && errYes == nil && errNo == nil && yes == no {
			n.result[p.Key] = yes
		}
	}
}

// receive takes in the target's text, and returns the answers to its proposals.
func (n *negotiation) receive(text pdu.Text) (answers pdu.Text, err error) {
	for _, p := range text {
		offer, sent := n.sent[p.Key]
		switch {
		case p.Value == pdu.NotUnderstood || p.Value == pdu.Irrelevant || p.Value == pdu.Reject:
			if p.Key == "AuthMethod" {
				return nil, &LoginError{pdu.LoginAuthFailed}
			}
			// The key keeps its default, unless that has us send what the target may not take.
			if p.Key == "ImmediateData" {
				n.result[p.Key] = "No"
			}
		case loginkeys.Declared(p.Key):
			err = n.settle(p.Key, mend(p), "")
		case !sent:
			n.sent[p.Key] = n.accept(p)
			answers.Add(p.Key, n.sent[p.Key])
		case loginkeys.Known(p.Key):
			err = n.settle(p.Key, offer, mend(p))
		}
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}

// mend returns the legal value that stands for a target's answer or declaration. open-iscsi
// checks almost none, so targets with odd ones are in use. Where the value decides what we
// send, the result sends no more than the target may have meant.
func mend(p pdu.Pair) string {
	const shortest, longest = 512, 1<<24 - 1
	value := strings.TrimSpace(p.Value)
	switch p.Key {
	case "ImmediateData":
		if value != "Yes" {
			return "No"
		}
	case "InitialR2T":
		if value != "No" {
			return "Yes"
		}
	case "MaxRecvDataSegmentLength", "TargetRecvDataSegmentLength", "InitiatorRecvDataSegmentLength", "MaxBurstLength", "FirstBurstLength":
		n, err := strconv.ParseUint(value, 0, 64)
		switch {
		case err == nil && n > longest:
			return strconv.Itoa(longest)
		case err == nil && n == 0 && strings.HasSuffix(p.Key, "BurstLength"):
			return strconv.Itoa(shortest)
		}
	case "DefaultTime2Wait", "DefaultTime2Retain", "MaxOutstandingR2T", "DataPDUInOrder", "DataSequenceInOrder":
		// Our offer settles these, or nothing depends on them.
		if _, err := loginkeys.Resolve(p.Key, value, value); err != nil {
			return loginkeys.Default(p.Key)
		}
	default:
		return p.Value
	}
	return value
}

func (n *negotiation) settle(key, offer, other string) error {
	value, err := loginkeys.Resolve(key, offer, other)
	if err != nil {
		return fmt.Errorf("the target's %w", err)
	}
	n.result[key] = value
	return nil
}

// accept answers a proposal. For a key that we did not offer, the default suits us.
func (n *negotiation) accept(p pdu.Pair) string {
	if !loginkeys.Known(p.Key) || p.Key == loginkeys.InlineWrite { // only we offer that
		return pdu.NotUnderstood
	}
	if n.settle(p.Key, p.Value, loginkeys.Default(p.Key)) != nil {
		return pdu.Reject
	}
	return n.result[p.Key]
}
