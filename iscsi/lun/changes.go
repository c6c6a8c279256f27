package lun

// changes calls Config.Changed. Unlike an event, a change is never dropped:
// several may share one call, but a call always follows the last.
type changes struct {
	calling chan struct{} // full during a call
	call    func()
	pending signal
	closing chan struct{}
	done    chan struct{}
}

func newChanges(call func()) *changes {
	c := &changes{call: call, calling: make(chan struct{}, 1), pending: newSignal(), closing: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(c.done)
		for {
			select {
			case <-c.pending:
				c.tell()
			case <-c.closing:
				c.tell()
				return
			}
		}
	}()
	return c
}

// note has the call made soon. It does not block.
func (c *changes) note() { c.pending.send() }

// tell makes the call and waits for it.
func (c *changes) tell() {
	c.calling <- struct{}{}
	c.call()
	<-c.calling
}

// close makes the last call.
func (c *changes) close() {
	close(c.closing)
	<-c.done
}
