// Package block is the seam between a disk and its front ends. It knows no front
// end and no SCSI. Package lun has a [Disk], and package nbd serves one.
//
// A caller submits any number of [Request] values and then kicks, once. The Disk
// hands each back to its [Owner], in any order, and ends each batch with BatchEnd.
// Nothing is allocated on that path. [Do] runs one request and waits for it.
//
// Requests that are pending together are not ordered. To have one take effect after
// another, wait for the first to complete.
//
// # Ownership
//
// From Submit to Complete the Disk owns the Request, its lists and the memory that
// they name, retries and reconnects included. A request cannot be cancelled, and a
// timeout alone never gives memory back: Complete comes when no peer or device can
// reach it any more. Only then may it be used, freed or unmapped.
//
// If the bytes of a pending write change all the same, as a guest can make them,
// it may store old and new bytes. It may also fail, unless it has a [List] and no
// tuples of its own. The lists themselves must never change.
//
// # Locking
//
// Submit and Kick may be called from any goroutine, and from an Owner's methods.
// A caller that has a [Queue] of a [MultiQueueDisk] to itself, and brings its own memory
// or borrows from [LenderOf], shares no lock with the other queues while it reads and writes.
//
// # Deadlocks
//
//   - An Owner runs on the goroutine that receives from the peer, or inside Submit
//     or Kick. If it waits for the Disk, as Do and Borrow may, nothing completes.
//   - For the same reason, the caller of Submit or Kick must hold no lock that any
//     Owner of the Disk takes.
//   - Requests that were not kicked may never start, and they hold their buffers.
//     Kick before you wait for a completion or in Borrow.
//   - Two callers that each hold a borrowed buffer while they wait for another can
//     starve each other. Borrow all of a request's memory at once.
package block
