package harness

import (
	"syscall"
	"time"
)

// StopAndContinue does to the process what Ctrl-Z and fg would, every 50 ms until it ends, and returns how often.
func (p *Process) StopAndContinue() (times int) {
	for deadline := time.Now().Add(Patience); p.running() && time.Now().Before(deadline); times++ {
		for _, s := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
			time.Sleep(25 * time.Millisecond)
			p.signal(s)
		}
	}
	return times
}
