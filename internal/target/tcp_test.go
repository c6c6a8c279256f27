package target

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

var bothDigests = []string{"HeaderDigest=CRC32C", "DataDigest=CRC32C"}

func TestTCPKeysAreNegotiatedByTheirRules(t *testing.T) {
	r := newRig(t, setup{piType: pi.Type1})
	for offers, answers := range map[string]string{
		"HeaderDigest=CRC32C,None DataDigest=None,CRC32C": "HeaderDigest=CRC32C DataDigest=None",
		"HeaderDigest=MD5":                 "HeaderDigest=Reject",
		"InitialR2T=No ImmediateData=Yes":  "InitialR2T=No ImmediateData=Yes",
		"InitialR2T=Yes ImmediateData=No":  "InitialR2T=Yes ImmediateData=No",
		"TargetRecvDataSegmentLength=8192": "TargetRecvDataSegmentLength=Irrelevant",
		"MaxRecvDataSegmentLength=512":     "",
	} {
		got := keysOf(r.dialTCP().login(strings.Fields(offers)...).data)
		want := keysOf(text(strings.Fields(answers + " RDMAExtensions=No TargetPortalGroupTag=1 MaxRecvDataSegmentLength=262144")...))
		if !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", offers, got, want)
		}
	}
}

func TestTheSegmentLengthIsDeclaredOnceAndInTheOperationalStage(t *testing.T) {
	p := newRig(t, setup{}).dialTCP()
	equal(t, "security", string(p.loginStep(p.loginRequest(toOperational, p.names()...)).data), "TargetPortalGroupTag=1\x00")
	equal(t, "first", string(p.loginStep(p.loginRequest(inOperational)).data), "MaxRecvDataSegmentLength=262144\x00")
	equal(t, "last", string(p.loginStep(p.loginRequest(toFullFeature)).data), "")
}

func TestASegmentLengthOutOfRangeFailsTheLogin(t *testing.T) {
	r := newRig(t, setup{})
	for _, value := range []string{"0", "511", "16777216", "many"} {
		p := r.dialTCP()
		p.expectRefusal(p.wholeLogin("MaxRecvDataSegmentLength="+value), 0x0200)
	}
}

func TestBothTransportsShareTheSessionsOfAPort(t *testing.T) {
	r := newRig(t, setup{})
	first := r.session()
	second := r.tcpSession()
	first.expectClosed()
	r.session()
	second.expectClosed()
}

func TestATCPLoginHasADeadline(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.loginTimeout = 50 * time.Millisecond }})
	p := r.dialTCP()
	p.sendBytes([]byte{0x43})
	p.expectClosed()
	r.expectLog("the login took more than")
}

func TestISERAtTheTCPPortIsTurnedAway(t *testing.T) {
	r := newRig(t, setup{})
	if _, err := tryDial(t, r.TCPAddr(), likeKernel); err == nil {
		t.Error("the connection was accepted")
	}
	r.expectLog("does not speak iSCSI over TCP")
}

func TestATCPAddressInUseLeavesNothingListening(t *testing.T) {
	// A listener that was left would show as a leaked goroutine.
	_, err := Start(Config{Name: targetName, Provider: iwarp.Provider{}, Listen: "127.0.0.1:0", TCPListen: newRig(t, setup{}).TCPAddr().String()})
	equal(t, "names the cause", strings.Contains(fmt.Sprint(err), "address already in use"), true)
}

func TestALogoutOverTCPIsAnsweredAndThenTheConnectionCloses(t *testing.T) {
	r := newRig(t, setup{})
	p := r.tcpSession(bothDigests...)
	equal(t, "outcome", p.outcome(p.logout(0)), 0)
	p.expectClosed()
	p.drop()
	r.expectLog("logged out")
}

func TestAPingIsEchoedUpToTheInitiatorsSegmentLength(t *testing.T) {
	p := newRig(t, setup{}).tcpSession(append(bothDigests, "MaxRecvDataSegmentLength=0x4000")...)
	for _, n := range []int{1, 2, 3, 16384, 256 << 10} {
		r := p.nop(pattern(1, n))
		p.send(r)
		equal(t, "echo", bytes.Equal(p.expect(0x20, r.itt()).data, r.data[:min(n, 16384)]), true)
	}
}

func TestASegmentAboveOurLimitEndsTheConnection(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.tcpSession("MaxBurstLength=1048576"), pattern(1, 1<<20)
	p.send(p.solicited(p.writeCommand(0, 0, data, 0), data, 256<<10+4)...)
	p.expectClosed()
	r.expectLog("the limit is 262144")
}

func TestAWrongDigestEndsTheConnectionAndStoresNothing(t *testing.T) {
	r, data := newRig(t, setup{}), pattern(1, 1024)
	for _, last := range []func(*peer) request{
		func(p *peer) request { return p.writeCommand(0, 0, data, len(data)) },
		func(p *peer) request {
			w := withMore(p.writeCommand(0, 0, data, 0))
			p.send(w)
			return sequence(nil, w.itt(), noTag, data, 0, len(data), len(data))[0]
		},
		func(p *peer) request { return p.solicited(p.writeCommand(0, 0, data, 0), data, len(data))[0] },
	} {
		// A reserved byte, the header digest, the data and the data digest.
		for _, at := range []int{3, 48, 52 + 700, 52 + 1024} {
			p := r.tcpSession(append(bothDigests, "InitialR2T=No")...)
			b := p.stream.encode(last(p))
			b[at] ^= 1
			p.sendBytes(b)
			p.expectClosed()
		}
	}
	r.expectLog("a header digest is wrong")
	r.expectLog("a data digest is wrong")
	check(t, r.Close())
	r.expectUnwritten(0, len(data))
}

func TestATCPInitiatorThatNeverReadsLosesOnlyItsConnection(t *testing.T) {
	r := newRig(t, setup{})
	p, bystander := r.tcpSession(), r.other()
	for range 128 {
		p.send(p.readCommand(0, 0, 1<<20))
	}
	eventually(t, "the connection to be lost", func() bool {
		for range 500 {
			p.send(p.nop(nil))
		}
		return r.logged("asks for more than it reads")
	})
	bystander.ping()
}

func tinyBuffers(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) {
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_SNDBUF, 4096)
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096)
		// Segments that fill the whole buffer would each wait for a delayed ACK.
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, 1000)
	})
}

// The initiator reads nothing while it writes, so a target that waited for its
// own write would wait for ever.
func TestMixedLoadPassesThrough4KiBSocketBuffers(t *testing.T) {
	for _, slow := range []bool{false, true} {
		r := newRig(t, setup{piType: pi.Type1, adjust: func(t *Target) { t.listenConfig.Control = tinyBuffers }})
		r.disk.slow.Store(slow)
		p := r.readyTCP(dialTCP(t, net.Dialer{Control: tinyBuffers}, r.TCPAddr().String()),
			append(bothDigests, "InitialR2T=No", "FirstBurstLength=8192", "MaxBurstLength=16384")...)
		const commands, blocks = 64, 96
		old := pattern(0, blocks*blockSize)
		p.mustMove(p.writeCommand(0, 0, old, 0), old)

		var batch []request
		open := make(map[uint32][]byte)
		for i := range commands {
			protect, lba, data := byte(i/2%2), i%2*i*blocks, pattern(byte(i%2*i), blocks*blockSize)
			if protect != 0 {
				data = protected(data, lba)
			}
			if i%2 == 0 {
				batch = append(batch, p.readCommand(protect, 0, len(data)))
			} else {
				batch = sequence(append(batch, withMore(p.writeCommand(protect, lba, data, 1000))), p.tag, noTag, data, 1000, 8192, 3000)
			}
			open[p.tag] = data
		}
		p.send(batch...)
		for len(open) > 0 {
			a, _ := p.next()
			switch data := open[a.itt()]; {
			case a.bhs[0] == 0x31:
				p.send(supply(nil, &a, data, 5000)...)
			case data == nil || a.bhs[3] != 0 || !bytes.HasPrefix(data[a.u32(40):], a.data):
				t.Fatalf("a wrong answer: %x", a.bhs)
			case a.bhs[0] == 0x21 || a.bhs[1]&0x01 != 0:
				delete(open, a.itt())
			}
		}
		for i := 1; i < commands; i += 2 {
			r.expectStored(i*blocks, pattern(byte(i), blocks*blockSize))
		}
	}
}

func TestSteadyTCPIOAllocatesNothing(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		for _, slow := range []bool{false, true} {
			r := newRig(t, setup{piType: piType, noSpy: true})
			r.disk.slow.Store(slow)
			p := r.tcpSession(append(bothDigests, "InitialR2T=No")...)
			plain := pattern(1, 16384)
			protect, data := byte(0), plain
			if piType != pi.None {
				protect, data = 1, protected(data, 0)
			}
			back, batch := make([]byte, len(data)), make([]request, 0, 8)
			allocs := testing.AllocsPerRun(200, func() {
				p.mustMove(p.writeCommand(0, 0, plain, 0), plain)
				p.mustMove(p.writeCommand(protect, 0, data, len(data)), data)
				batch = append(batch[:0], withMore(p.writeCommand(protect, 0, data, 100)))
				p.send(sequence(batch, p.tag, noTag, data, 100, len(data), 8192)...)
				p.expect(0x21, p.tag)
				p.mustMove(p.readCommand(protect, 0, len(data)), back)
				p.mustMove(p.readCommand(0, 0, len(plain)), back)
			})
			equal(t, fmt.Sprintf("allocations (PI type %d, workers %v)", piType, slow), allocs, 0)
		}
	}
}
