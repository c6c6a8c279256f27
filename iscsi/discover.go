package iscsi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// maxTextReply limits a SendTargets reply. It holds about 100,000 targets
	// with two portals each.
	maxTextReply = 16 << 20
	// maxTextPDUs lets that much through in the smallest PDUs, and ends a reply
	// that goes on without saying anything.
	maxTextPDUs = maxTextReply / 512
	// partingTimeout is how long a discovery session's logout may delay its result.
	partingTimeout = time.Second
)

// Target is one record of a SendTargets reply. Its strings are the target's own,
// and may hold any bytes.
type Target struct {
	Name string
	// Addresses are of the form "host[:port],tag". If there is none, the target
	// is at the portal that was asked.
	Addresses []string
}

// Discover asks a portal which targets cfg.InitiatorName may use (RFC 7143,
// appendix C). It logs in as Login does, without cfg.TargetName and cfg.Limits.
// A zero cfg.ISID stands for a random one. A reply above 16 MiB is an error.
func Discover(ctx context.Context, d Dialer, cfg Config) ([]Target, error) {
	cfg.Limits = Limits{Depth: 1, MaxTransfer: pdu.MaxLoginData} // no command is sent
	if cfg.ISID == [6]byte{} {
		cfg.ISID = RandomISID()
	}
	s, err := (&connector{cfg: cfg, discovery: true}).connect(ctx, d)
	if err != nil {
		return nil, err
	}
	text, err := s.askText(ctx, pdu.Text{{Key: "SendTargets", Value: "All"}})
	// The monitor starts this late because a discovery session takes no pings (4.3).
	go s.monitor()
	if err != nil {
		s.Close(err)
		return nil, fmt.Errorf("ask %v for its targets: %w", d, err)
	}
	parting, cancel := context.WithTimeout(ctx, partingTimeout)
	defer cancel()
	_ = s.Logout(parting) // a courtesy; the reply is whole
	return parseTargets(text)
}

// askText sends a Text Request and gathers its reply (RFC 7143, 11.10.4).
func (s *Session) askText(ctx context.Context, question pdu.Text) (pdu.Text, error) {
	itt, out := s.newTag(), question.Bytes()
	var h pdu.Header
	h.Reset(pdu.OpText, pdu.FlagFinal)
	h.Set(pdu.TTT, pdu.NoTag)
	var in []byte
	for range maxTextPDUs {
		r, err := s.await(ctx, s.request(&h, itt, out))
		in = append(in, r.data...)
		switch {
		case err != nil:
			return nil, err
		case len(in) > maxTextReply:
			return nil, fmt.Errorf("the reply is above the limit of %d MiB", maxTextReply>>20)
		case r.Flags()&pdu.FlagFinal != 0:
			return skim(in), nil
		case r.Get(pdu.TTT) != pdu.NoTag:
		case r.Flags()&pdu.FlagContinue != 0:
			return nil, errors.New("the Text Response is cut short, and has no tag to ask for more with")
		default: // open-iscsi takes the lack of a tag for the end too
			return skim(in), nil
		}
		out = nil
		h.SetLUN(r.LUN())
		h.Set(pdu.TTT, r.Get(pdu.TTT))
	}
	return nil, fmt.Errorf("the reply did not end within %d PDUs", maxTextPDUs)
}

// skim is pdu.ParseText for a text in which a malformed item spoils no other.
func skim(data []byte) (text pdu.Text) {
	for item := range bytes.SplitSeq(data, []byte{0}) {
		if pair, err := pdu.ParseText(item); err == nil {
			text = append(text, pair...)
		}
	}
	return text
}

func parseTargets(text pdu.Text) ([]Target, error) {
	var targets []Target
	for _, p := range text {
		switch {
		case p.Key == "SendTargets":
			return nil, fmt.Errorf("the portal does not list its targets: it answered %.40q", p.Value)
		case p.Key == "TargetName":
			targets = append(targets, Target{Name: p.Value})
		case p.Key == "TargetAddress" && len(targets) > 0:
			last := &targets[len(targets)-1]
			last.Addresses = append(last.Addresses, p.Value)
		}
	}
	return targets, nil
}
