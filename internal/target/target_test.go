package target

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

func TestStartRefusesABadConfig(t *testing.T) {
	r := newRig(t, setup{})
	for want, cfg := range map[string]Config{
		"give it 1 to 223":       {Name: strings.Repeat("a", 224), Listen: "127.0.0.1:0"},
		"address already in use": {Name: targetName, Listen: r.Addr().String()},
	} {
		cfg.Provider = iwarp.Provider{}
		if _, err := Start(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Start() = %v, want %q", err, want)
		}
	}
}

func TestALoginBeyondTheLimitIsToldOutOfResources(t *testing.T) {
	onBoth(t, setup{adjust: func(t *Target) { t.maxConnections, t.refusalTimeout = 2, time.Hour }}, func(t *testing.T, r *rig, dial func() *peer) {
		first, second := r.session(), r.other()
		third := dial()
		third.expectRefusal(third.wholeLogin(), 0x0302)
		r.expectLog("2 connections are open already")
		first.ping()
		second.drop()
		eventually(t, "a free place", func() bool { return len(r.places) == 1 })
		next := dial()
		next.isid++
		next.login()
	})
}

func TestRefusalsAreBoundedInNumber(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) { t.maxConnections, t.refusalTimeout = 1, time.Hour }})
	p := r.session()
	for range maxRefusals {
		r.dial()
	}
	if _, err := tryDial(t, r.Addr(), likeKernel); !errors.Is(err, verbs.ErrRejected) {
		t.Fatalf("one more: %v, want a rejection", err)
	}
	r.dialTCP().expectClosed()
	p.ping()
}

func TestRefusalsAreBoundedInTime(t *testing.T) {
	r := newRig(t, setup{adjust: func(t *Target) {
		t.maxConnections, t.refusalTimeout, t.loginTimeout = 1, 20*time.Millisecond, time.Hour
	}})
	r.session()
	r.dialTCP().expectClosed()
	eventually(t, "the refusal's place", func() bool { return len(r.refusals) == 0 })
}

func TestCloseWaitsForFileIO(t *testing.T) {
	r := newRig(t, setup{})
	p, data := r.session(), pattern(1, 512)
	release := r.disk.hold(t)
	p.send(p.write(0, 0, data, 512))
	<-r.disk.entered
	doneAtClose := make(chan int32)
	go func() {
		_ = r.Close()
		doneAtClose <- r.disk.done.Load()
	}()
	p.expectClosed()
	release()
	equal(t, "writes done when Close returned", <-doneAtClose, 1)
}

// replace starts a login with p's name and ISID, and waits until p is evicted.
func replace(r *rig, p *peer) *peer {
	next := r.dial()
	next.name = strings.ToUpper(p.name)
	next.send(next.wholeLogin())
	p.expectClosed()
	return next
}

func TestAReplacingLoginWaitsForOldIOAndDropsQueuedCommands(t *testing.T) {
	r := newRig(t, setup{})
	old := r.session()
	release := r.disk.hold(t)
	const writes, workers = 20, 8
	for lba := range writes {
		old.send(old.write(0, lba, pattern(1, 512), 512))
	}
	old.ping()
	for range workers {
		<-r.disk.entered
	}
	r.spy.take()
	next := replace(r, old)
	r.dial().loginStep(next.loginRequest(toOperational, next.names()...)) // time for a wrong answer to be sent
	equal(t, "login responses while the old I/O runs", r.spy.posted(0x23), 1)
	eventually(t, "the old session to stop", func() bool { return r.spy.closed.Load() > 0 })

	release()
	a := next.expect(0x23, loginTag)
	equal(t, "status", a.loginStatus(), 0)
	equal(t, "writes done", r.disk.done.Load(), workers)
	r.expectLog("a new login replaced the session")
	check(t, r.Close())
	r.expectUnwritten(workers, (writes-workers)*512)
}

func TestAThirdLoginWaitsForTheFirstSessionToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ports registry
		first := ports.claim("port", func(error) {}, nil)
		claims := make(chan *portClaim, 2)
		for range 2 {
			go func() {
				next := ports.claim("port", func(error) {}, nil)
				claims <- next
				ports.release(next)
			}()
			synctest.Wait()
		}
		equal(t, "claims while the first session works", len(claims), 0)
		ports.release(first)
		synctest.Wait()
		equal(t, "claims afterwards", len(claims), 2)
		equal(t, "ports held", len(ports.sessions), 0)
	})
}

func TestAnotherISIDOrNameIsAnotherSession(t *testing.T) {
	r := newRig(t, setup{})
	first, second, third := r.session(), r.other(), r.dial()
	third.name += "2"
	third.login()
	first.ping()
	second.ping()
}

func TestASilentInitiatorHoldsOnlyItsOwnMemory(t *testing.T) {
	r := newRig(t, setup{})
	silent, data := r.session(), pattern(1, 1<<20)
	silent.deafen()
	for range 128 {
		silent.send(silent.write(0, 0, data, 0))
	}
	silent.send(silent.nop(nil))
	eventually(t, "the commands to be taken", func() bool { return r.spy.posted(0x20) == 2 })
	p := r.other()
	p.must(p.write(0, 0, data, 0))
	r.expectStored(0, data)
}

func TestAnInitiatorThatNeverReadsLosesItsConnection(t *testing.T) {
	r := newRig(t, setup{noSpy: true})
	p, buf := r.session(), make([]byte, 1<<20)
	p.deafen()
	for range 64 { // more than the sockets hold
		p.send(p.read(0, 0, buf))
	}
	eventually(t, "the connection to be lost", func() bool {
		for range 100 {
			p.send(p.nop(nil))
		}
		return r.logged("the send queue is full")
	})
	r.other().ping()
}

func TestPeerTextIsQuotedInTheLog(t *testing.T) {
	r := newRig(t, setup{})
	p := r.dial()
	p.name = "iqn.a\x1b[2J\nb%s"
	p.login()
	p.drop()
	r.expectLog(`"iqn.a\x1b[2J\nb%s" lost its connection`)
}

func TestTheLogIsRateLimitedByTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		l := newLogger(flatLog(func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }))
		for range logBurst + 5 {
			l.printf(commands, Log.Infof, "storm")
		}
		l.printf(connections, Log.Infof, "login")
		time.Sleep(logInterval)
		l.printf(commands, Log.Infof, "later")
		l.printf(commands, Log.Infof, "too soon")
		l.close()
		equal(t, "lines after the burst", strings.Join(lines[logBurst:], "|"),
			"5 events came too fast to be logged|login|later|1 events came too fast to be logged")
	})
}

func TestAStuckLogBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, lines := make(chan struct{}), 0
		l := newLogger(flatLog(func(string, ...any) { <-gate; lines++ }))
		const events = 10 * logBurst
		for range events {
			l.printf(commands, Log.Infof, "event")
			time.Sleep(logInterval)
		}
		close(gate)
		l.close()
		equal(t, "some were dropped", lines < events, true)
	})
}
