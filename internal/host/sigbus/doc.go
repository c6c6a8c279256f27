// Package sigbus lets any goroutine touch a mapped file that another process can shrink.
//
// Touching a page that is gone raises SIGBUS. Go can make that a panic, but code that holds
// locks in the middle of a frame cannot recover from one. So in a covered mapping, the signal's
// handler puts a private page of zeros in that place and counts the fault, and the code goes on.
// The mapping's owner looks at the count before it believes what was read, or that a write arrived.
//
// This does not help a system call, which fails with EFAULT instead.
package sigbus
