// Package mem holds the memory of the I/O path: the [Arena] that buffers may come
// from, and the [Pool] of regions whose keys expose memory to a peer. A region takes
// any memory. That of an Arena can save a copy, since a provider may register it once.
//
// # Ownership
//
// A buffer is its borrower's from Get to Put, and holds stale data at first. An Arena
// lies outside Go's heap, except under the race detector, so a buffer that is touched
// after Put and Close ends the process. An Arena outlives connections.
//
// A [Lease] lends the memory of a Mapping to the peer from Map until Finish, or until
// the connection has closed. The race detector cannot see a device use that memory.
// A Pool and its Leases end with their connection.
//
// # Locking
//
// An Arena has one mutex, under which it calls nothing. A [Share] has its own, and takes
// the Arena's only to grow, or while memory is short. A Pool and its Leases have
// none: the caller's lock guards them.
//
// # Deadlocks
//
// Get serves callers in their order, so one that waits holds up all behind it.
//
//   - Do not wait in Get while you hold another buffer: two callers can each hold
//     what the other lacks. Take all of a request's memory at once.
//   - Do not wait in Get on a goroutine that would otherwise put buffers back, such as
//     one that receives completions. It can use TryGet.
package mem
