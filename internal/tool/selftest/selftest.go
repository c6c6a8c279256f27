// Package selftest runs the conformance cases of the verbs seam over a local RDMA
// device, which it connects to itself, in each registration mode that the device has.
package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/iserctl/iserctl/internal/wire/conformance"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

const (
	// patience limits each wait for the device.
	patience = 15 * time.Second
	// deadline limits a case: its work, one wait that fails, and two ends to close.
	deadline = 4 * patience
	// maxTimeouts is how many cases of a mode may wait in vain before the rest is left out.
	maxTimeouts = 3
)

// mode is a registration by the name that verbs.Caps has for it.
type mode struct {
	name     string
	provider rdmacore.Provider
	optional bool
}

var modes = []mode{
	{"window", rdmacore.Provider{Registration: rdmacore.Window}, true},
	{"per-io", rdmacore.Provider{Registration: rdmacore.PerIO}, false},
	{"standing", rdmacore.Provider{Registration: rdmacore.Standing}, false},
	{"signature-key", rdmacore.Provider{PIOffload: true}, true},
}

// Run tries every mode of the device that has addr. It fails only if ctx ends,
// after the case that is under way, and then returns what it has found.
// Result.Err judges the device.
func Run(ctx context.Context, addr netip.Addr) (result Result, err error) {
	listenAddr := netip.AddrPortFrom(addr, 0).String()
	for _, m := range modes {
		found := m.run(ctx, listenAddr)
		if result = append(result, found); ctx.Err() != nil {
			return result, fmt.Errorf("the self-test was stopped: %w", context.Cause(ctx))
		} else if found.stuck {
			return result, nil
		}
	}
	auto, _, _ := ask(rdmacore.Provider{}, listenAddr) // a mode has reported any failure
	for i := range result {
		result[i].Auto = result[i].Name == auto.Registration
	}
	return result, nil
}

// ask returns what a login would be offered.
func ask(p rdmacore.Provider, addr string) (caps verbs.Caps, stuck bool, err error) {
	type answer struct {
		caps verbs.Caps
		err  error
	}
	answers := make(chan answer, 1)
	failure, stuck := try(func(conformance.T) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
		defer cancel()
		e, err := p.Resolve(ctx, addr)
		if err != nil {
			answers <- answer{err: err}
			return
		}
		defer e.Reject()
		answers <- answer{caps: e.Caps()}
	})
	if failure != "" {
		return caps, stuck, errors.New(failure)
	}
	a := <-answers
	return a.caps, false, a.err
}

func (m mode) run(ctx context.Context, addr string) Mode {
	caps, stuck, err := ask(m.provider, addr)
	result := Mode{Name: m.name, Status: OK, Detail: Anonymous(caps.Warning), Cases: []Case{}, stuck: stuck}
	if err != nil {
		if result.Status, result.Detail = Failed, Anonymous(err.Error()); m.optional && errors.Is(err, errors.ErrUnsupported) {
			result.Status = Absent
		}
		return result
	}
	result.Limits = &Limits{caps.MaxSendQueue, caps.MaxIRD, caps.MaxORD, caps.RemoteInvalidate}
	runCases(ctx, &result, m.cases(addr, caps))
	return result
}

func runCases(ctx context.Context, result *Mode, cases []conformance.Case) {
	halt, timeouts := "", 0
	for i, c := range cases {
		if ctx.Err() != nil && halt == "" {
			if halt = "the self-test was stopped"; result.Status == OK {
				result.Status = Skipped
			}
		}
		if why := cmp.Or(c.Hazard, halt); why != "" {
			result.Cases = append(result.Cases, Case{c.Name, Skipped, why})
			continue
		}
		start := time.Now()
		failure, stuck := try(c.Run)
		waited := time.Since(start) >= patience
		switch {
		case failure == "":
			result.Cases = append(result.Cases, Case{Name: c.Name, Status: OK})
			continue
		case c.Limit != "" && !waited:
			result.Cases = append(result.Cases, Case{c.Name, Limit, Anonymous(fmt.Sprintf("%s (%s)", c.Limit, failure))})
			continue
		case waited:
			timeouts++
		}
		result.Cases = append(result.Cases, Case{c.Name, Failed, Anonymous(failure)})
		switch result.Status, result.stuck = Failed, stuck; {
		case stuck:
			halt = `a case hangs, perhaps in the driver; see "dmesg"`
		case i == 0:
			halt = "the device cannot connect to itself"
		case timeouts == maxTimeouts:
			halt = fmt.Sprintf("%d cases have waited in vain", timeouts)
		}
	}
}

func (m mode) cases(addr string, caps verbs.Caps) []conformance.Case {
	// As with the embedded target, the accepting end has no signature keys, and on iWARP no windows.
	p := loop{m.provider, m.provider}
	if m.optional {
		p.accepting = rdmacore.Provider{}
	}
	registration := m.provider.Registration
	return conformance.Options{
		NoFilled:        true,
		NoTags:          registration == rdmacore.PerIO,
		StandingKey:     registration == rdmacore.Standing,
		NoBoundsCheck:   registration == rdmacore.Window && caps.Warning != "",
		VagueHandshake:  caps.SinkNeedsKey, // which is iWARP
		OnlyServerReads: caps.SinkNeedsKey && registration == rdmacore.Window,
	}.Cases(p, addr, caps)
}
