//go:build cgo

package rdmacore

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/internal/base/spin"
)

// batchesPerTurn keeps a peer that never pauses from starving a thread that has other work.
const batchesPerTurn = 8

// serve delivers completions until the link has ended: on this goroutine, or on the thread
// that attends the connection's group while there is one.
func (c *conn) serve() error {
	if c.group != nil {
		c.loan = reap.Loan{FD: c.cq.FD(), Work: c.workOnLoan}
		defer c.group.Join(&c.loan, c.attended)()
	}
	for {
		if ended, err := c.serveHere(); ended || err != nil {
			return err
		}
		c.startLoan()
		c.group.Lend(&c.loan)
		if err := c.endLoan(); err != nil {
			return fmt.Errorf("take back the completion queue: %w", err)
		}
	}
}

// serveHere returns when the link has ended, or a thread wants the work.
func (c *conn) serveHere() (ended bool, err error) {
	defer spin.Watch()()
	err = c.cq.Serve(func(_ uintptr, last bool) spin.Outcome {
		found := c.look(last)
		if ended = found == spin.Done; c.wanted.Load() && c.wanted.Swap(false) {
			return spin.Done
		}
		return found
	})
	return ended, err
}

func (c *conn) attended() {
	c.wanted.Store(true)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wake()
}

// startLoan also takes the channel from Go's poller, or each completion would wake one of its threads.
func (c *conn) startLoan() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lent = true
	c.cq.Unwatch()
}

func (c *conn) endLoan() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.cq.Watch()
	c.lent = err != nil
	return err
}

func (c *conn) workOnLoan(readable, polling bool) (ended bool) {
	if readable {
		c.cq.Notice()
	}
	for range batchesPerTurn {
		if found := c.look(!polling); found != spin.More || polling {
			return found == spin.Done
		}
	}
	c.loan.Wake()
	return false
}
