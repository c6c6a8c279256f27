package login

import (
	"slices"
	"strconv"

	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// negotiation holds the keys of one login.
type negotiation struct {
	Transport
	policies map[string]policy
	offered  map[string]string
	results  map[string]string
	declared bool // our MaxRecvDataSegmentLength is out
}

func newNegotiation(cfg *Config) negotiation {
	return negotiation{
		Transport: cfg.Transport, policies: policiesFor(cfg), offered: make(map[string]string), results: make(map[string]string),
	}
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
	p, known := n.policies[key]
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
	}
	result, err := loginkeys.Resolve(key, offer.Value, p.ours)
	switch {
	case err == nil:
		n.results[key] = result
		return result, nil
	case key == "AuthMethod" && p.ours == "CHAP":
		return "", deny("the initiator does not offer CHAP, which this target requires")
	case key == "AuthMethod":
		return "", deny("the initiator insists on authentication, which this target does not offer")
	case n.ISER && (key == "HeaderDigest" || key == "DataDigest"):
		return pdu.Irrelevant, nil // iSER has none, whatever is offered (RFC 7145, 6.1)
	}
	return pdu.Reject, nil
}

// declare returns what we have to say in the operational stage without being
// asked. Neither a declaration nor a No to ImmediateData needs a reply.
func (n *negotiation) declare(last bool) (text pdu.Text) {
	if !n.ISER && !n.declared {
		n.declared = true
		text.Add("MaxRecvDataSegmentLength", strconv.Itoa(MaxTCPData))
	}
	const key = "ImmediateData"
	if _, offered := n.offered[key]; last && !offered && !n.ImmediateData && !n.names().discovery() {
		n.offered[key] = "No"
		text.Add(key, "No")
	}
	return text
}
