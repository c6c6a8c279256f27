// Package nbd serves a Disk as a Network Block Device: to Linux as /dev/nbdX,
// and to clients such as fio, qemu and libnbd on a socket.
//
// A device has one socket and no request timeout. In its other modes the kernel
// sends a write again while the first copy still runs, and that copy can land
// on newer data. So the kernel never gives up on a request, and the Disk must
// complete every one in the end. If the socket ends, a [Device] gives the kernel
// a new one, and the Disk sees the unanswered requests a second time.
//
// # How a process hangs on its own device
//
// The kernel waits for the server, so the server must never wait for the device.
//
//   - Files. Keep the binary, its logs and the Disk's own storage off the device.
//     A goroutine that faults on a page mapped from it stalls the garbage
//     collector, and with that every other goroutine.
//   - Death. A thread that waits for the device may outlive SIGKILL. It keeps the
//     socket open, so the kernel waits for ever and [Server.Reattach] is refused.
//     [Disconnect] from another process ends that. Leave I/O on the device, and
//     the Sync of a [Claim], to other processes where you can.
//   - Closing. The last close of the device writes its dirty pages. Close it, or
//     call [Device.Detach], before [Server.Shutdown] and before exiting.
//   - Memory. An allocation may wait for dirty pages to reach the device. Take the
//     Disk's buffers up front, lock the process's memory, set PR_SET_IO_FLUSHER,
//     and do not swap to the device.
//   - Resizing. [Device.Resize], and a write to most files under
//     /sys/block/nbdX/queue, wait for every pending request. Hold no lock that
//     the Disk needs, and never call them from a completion.
//   - Children. A child that kept the server's end of the socket would hide the
//     server's death. That end is close-on-exec; do not pass it on.
package nbd
