// Package ublk serves a block.Disk as /dev/ublkbN, through Linux's ublk driver.
//
// Each of the device's queues has a thread and an io_uring (queue.go). Data and tuples
// are copied between the kernel's request and the Disk's memory (transfer.go), so
// nothing that an application does to its buffer reaches a request under way.
//
// A device outlives its process. The kernel then holds its I/O, without a limit, and
// gives every unanswered request to the process that adopts it (adopt.go). It knows
// its own by a mark, which is made from the caller's ID, and touches no other.
//
// # Deadlocks
//
//   - The serving process must not open its own device, nor change it in sysfs. A thread that waits for it
//     outlives a kill, and keeps the next process out.
//   - Before Linux 6.19, the command that starts a device waits for its partition table.
//     If the process is killed then, nothing can answer or fail that read any more.
//   - The command that stops a device waits for every request that its server has. So
//     the server lets go first.
package ublk
