package block

// Do runs r on q, and returns when r and its memory are the caller's again.
// It is [Start] followed by the wait.
func Do(q Queue, r Request) error { return <-Start(q, r) }

// Start submits r and kicks. The channel gets the result, and need not be read;
// but until then the Disk owns the memory of r, and r may still take effect.
//
// Start replaces r.Owner, so a SharedDisk counts r with the owners that have not
// joined. It allocates: a front end's steady path has an Owner of its own.
func Start(q Queue, r Request) <-chan error { return start(q, &r) }

func start(q Queue, r *Request) <-chan error {
	done := make(waiter, 1)
	r.Owner = done
	q.Submit(r)
	q.Kick()
	return done
}

// waiter owns one request, and has room for its result.
type waiter chan error

func (w waiter) Complete(_ *Request, err error) { w <- err }

func (waiter) BatchEnd() {}
