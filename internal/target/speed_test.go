package target

import (
	"fmt"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// describe shows chains as "write send!", where ! marks a signal, and kicks as "kick".
func describe(events []event) string {
	names := [...]string{
		verbs.OpSend: "send", verbs.OpWrite: "write", verbs.OpRead: "read",
		verbs.OpReadInvalidate: "read-invalidate", verbs.OpRegister: "register", verbs.OpInvalidate: "invalidate",
	}
	var chains []string
	for _, e := range events {
		words := []string{"kick"}
		for i, wr := range e {
			if words = append(words[:i], names[wr.Op]); wr.Signal {
				words[i] += "!"
			}
		}
		chains = append(chains, strings.Join(words, " "))
	}
	return strings.Join(chains, ", ")
}

// trace returns what the target did for the requests, up to its last Send.
func trace(r *rig, p *peer, requests ...request) string {
	r.spy.take()
	p.mustAll(requests)
	return strings.Trim(strings.TrimSuffix(strings.TrimPrefix(describe(r.spy.take()), "kick"), "kick"), ", ")
}

func TestTheResponseIsChainedOnlyIfItsStatusIsFinal(t *testing.T) {
	for piType, want := range map[pi.Type]string{
		pi.None:  "write send!",
		pi.Type1: "register write invalidate!, kick, send",
	} {
		r := newRig(t, setup{piType: piType})
		p := r.session()
		got := trace(r, p, p.read(0, 0, make([]byte, 4096)))
		if !strings.HasPrefix(got, want) {
			t.Errorf("PI type %d: the target did %q, want %q", piType, got, want)
		}
	}
}

func TestSmallReadsShareAKickAndLargeOnesLeaveOneByOne(t *testing.T) {
	for size, want := range map[int]string{
		4096:      "write send!, write send!, write send!",
		256 << 10: "write send!, kick, write send!, kick, write send!",
	} {
		r := newRig(t, setup{})
		p := r.session()
		got := trace(r, p, p.read(0, 0, make([]byte, size)), p.read(0, 0, make([]byte, size)), p.read(0, 0, make([]byte, size)))
		if !strings.HasPrefix(got, want) {
			t.Errorf("%d bytes: the target did %q, want %q", size, got, want)
		}
	}
}

func TestSteadyIOAllocatesNothing(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		for _, slow := range []bool{false, true} {
			r := newRig(t, setup{piType: piType, noSpy: true})
			r.disk.slow.Store(slow)
			p := r.session(inlineKey + "=8320")
			protect, immediate, data := byte(0), 4096, pattern(1, 4096)
			if piType != pi.None {
				protect, immediate, data = 1, 4160, protected(data, 0)
			}
			back := make([]byte, len(data))
			allocs := testing.AllocsPerRun(200, func() {
				p.must(p.write(protect, 0, data, 0))
				p.must(p.write(protect, 0, data, immediate))
				p.must(p.read(protect, 0, back))
			})
			equal(t, fmt.Sprintf("allocations (PI type %d, workers %v)", piType, slow), allocs, 0)
		}
	}
}
