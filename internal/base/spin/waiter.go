package spin

// Waiter is the Read or the Write of a syscall.RawConn, bound to its function. Deadlines
// and Close end a wait whether or not the process polls.
type Waiter struct {
	call func(func(fd uintptr) bool) error
	step func(fd uintptr) bool
	done bool
}

// NewWaiter returns a Waiter that has call run try.
func NewWaiter(call func(func(fd uintptr) bool) error, try func(fd uintptr) (done bool)) *Waiter {
	w := &Waiter{call: call}
	w.step = func(fd uintptr) bool {
		w.done = try(fd)
		return w.done || On()
	}
	return w
}

// Wait returns when try is done. It does not allocate.
func (w *Waiter) Wait() error {
	for loop := (Loop{}); ; loop.Pause(false) {
		if err := w.call(w.step); err != nil || w.done {
			return err
		}
	}
}
