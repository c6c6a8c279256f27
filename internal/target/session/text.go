package session

import (
	"strings"

	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// textExchange is the exchange of Text PDUs under way. An initiator has only one at
// a time (RFC 7143, 11.10).
type textExchange struct {
	itt     uint32
	ttt     uint32 // that the next request has to bring; 0 if none may follow
	textLen int    // of all its requests
	request []byte // text that the initiator is continuing
	reply   []byte // text that we are continuing
}

// text answers a Text Request (RFC 7143, 11.10 and 11.11).
func (s *Session) text(r *Request) {
	h, d := r.Header, &s.textExchange
	itt, ttt := h.Get(pdu.ITT), h.Get(pdu.TTT)
	switch {
	case ttt == pdu.NoTag:
		*d = textExchange{itt: itt}
	case d.ttt == 0 || ttt != d.ttt || itt != d.itt:
		s.reject(h, pdu.RejectInvalidField)
		return
	}
	if !s.takeText(r) {
		*d = textExchange{}
		s.reject(h, pdu.RejectProtocolError)
		return
	}
	s.retire(s.accept(h))
	rsp, n := s.begin(pdu.OpTextResponse, itt), min(len(d.reply), s.cfg.MaxSegment)
	data := d.reply[:n]
	if d.reply = d.reply[n:]; len(d.reply) == 0 && h.Flags()&pdu.FlagFinal != 0 {
		*d = textExchange{}
		rsp.Set(pdu.TTT, pdu.NoTag)
		s.send(data)
		return
	}
	if rsp[1] = 0; len(d.reply) > 0 {
		rsp[1] = pdu.FlagContinue
	}
	d.ttt++
	rsp.Set(pdu.TTT, d.ttt)
	s.send(data)
}

// takeText collects a request's text, and answers it once it is whole. It reports
// false if the request breaks a rule.
func (s *Session) takeText(r *Request) bool {
	d, flags := &s.textExchange, r.Header.Flags()
	continued := flags&pdu.FlagContinue != 0
	switch d.textLen += len(r.Data); {
	case d.textLen > login.MaxText, continued && flags&pdu.FlagFinal != 0:
		return false
	case len(d.reply) > 0:
		return len(r.Data) == 0 && !continued
	}
	if d.request = append(d.request, r.Data...); continued {
		return true
	}
	questions, err := pdu.ParseText(d.request)
	var answers pdu.Text
	asked := make(map[string]bool)
	for _, q := range questions {
		if asked[q.Key] {
			return false
		}
		asked[q.Key] = true
		answers = append(answers, s.answerKey(q)...)
	}
	d.request, d.reply = nil, answers.Bytes()
	return err == nil
}

// answerKey knows only SendTargets (RFC 7143, appendix C). What the login has
// settled stays as it is.
func (s *Session) answerKey(q pdu.Pair) pdu.Text {
	all, own := q.Value == "All", q.Value == ""
	switch sendTargets := q.Key == "SendTargets"; {
	case !sendTargets && !loginkeys.Known(q.Key):
		return pdu.Text{{Key: q.Key, Value: pdu.NotUnderstood}}
	case !sendTargets, all && !s.cfg.Discovery, own && s.cfg.Discovery:
		return pdu.Text{{Key: q.Key, Value: pdu.Reject}}
	case all, own, strings.EqualFold(q.Value, s.cfg.TargetName):
		return pdu.Text{
			{Key: "TargetName", Value: s.cfg.TargetName},
			{Key: "TargetAddress", Value: s.cfg.Portal + "," + login.PortalGroup},
		}
	}
	return nil
}
