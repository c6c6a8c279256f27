package ublk

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// onOwnThread runs f on a thread that ends with it, and closes the channel once that is
// gone. The driver ties a queue to a thread, and takes only its end for the server's.
func onOwnThread(f func()) <-chan struct{} {
	thread, returned, gone := make(chan int), make(chan struct{}), make(chan struct{})
	go lockedRun(thread, func() {
		defer close(returned)
		f()
	})
	id := <-thread
	go func() {
		defer close(gone)
		<-returned
		for unix.Tgkill(os.Getpid(), id, 0) == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	return gone
}

// lockedRun sends the id of a thread, and runs f there.
func lockedRun(thread chan<- int, f func()) {
	runtime.LockOSThread()
	if id := unix.Gettid(); id != os.Getpid() {
		thread <- id
		f()
		return
	}
	// Go never ends the main thread. While this goroutine has it, the next gets another.
	other := make(chan int)
	go lockedRun(other, f)
	thread <- <-other
	runtime.UnlockOSThread()
}
