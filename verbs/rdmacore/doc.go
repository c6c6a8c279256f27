// Package rdmacore is the RDMA provider for InfiniBand, RoCE and iWARP devices.
// It loads libibverbs and librdmacm when it is first used, and builds without
// their headers. Without cgo it only says that it is not built in. It has run on
// Linux's soft RoCE and soft iWARP drivers (rxe and siw), and on no adapter.
//
// # Keys
//
// [Registration] lists the ways to give a peer a key. A use that only our own
// Reads and Writes touch gets no key that a peer could use.
//
// What a device advertises can be wrong either way, so the first Resolve or Accept on
// it connects it to itself and tries the mode. The verdict lasts as long as the process.
// It also decides whether the peer is told zero or made-up addresses in place of ours,
// and whether it may invalidate a key. Caps.Warning tells of keys that are not confined.
//
// [PerIO] makes and kills the keys of late mappings on up to 16 threads for each connection,
// and on fewer if the process has more than 8 of those.
//
// With windows on rxe, trust the peer: that driver checks bounds against the
// memory behind a window, not the window, and invalidating a key twice crashes
// the kernel. [PerIO] has neither fault.
//
// # Memory
//
// A buffer without a signature that lies in the arena, or in memory that was announced
// ([verbs.Announcer]), goes to the device as it is. Any other goes through the region's own
// buffer, in wire layout: a scatter list, other memory, and with [Standing] everything.
// Windows and signature keys reach announced memory only once it is pinned, and windows
// never on a device that does not confine them.
// An outbound one is filled by Map. An inbound one is checked
// and copied out by Finish, when the key is dead.
//
// A device does not say which bytes a peer wrote. So Map clears an inbound
// buffer of its own, and presets each tuple to a random value that is neither
// valid nor an escape. This is what a read then rests on:
//
//   - With PI, a block whose tuple did not arrive ends Status.Filled. A block whose
//     tuple came without all of its data has zeros there, and fails its guard but
//     for one case in 65536, or unless that tuple is an escape.
//   - Without PI, Status.Filled is -1, and the target's status and residual are all
//     there is, as with the kernel's initiator. If a target claims bytes that it
//     never wrote, they are zeros in a buffer that was copied, such as a probe's,
//     and the earlier contents in one that was not.
//   - An RDMA Read of ours is whole once it has completed.
//
// # Locked memory
//
// A connection pins its messages and at most 16 MiB for regions, and the first
// 16 MiB of the arena once it has a use for them. Under RLIMIT_MEMLOCK, Caps
// offers each connection a part of what the others have left, the arena is
// pinned only if there is plenty, and Open names the bytes that it lacks.
//
// # Removing a device
//
// That ends its connections within a second or so, and they let it go. But
// librdmacm keeps every device open that it has used, and only a connection or a
// listener on that device can notice. With none, removing an rxe or siw device
// waits until the process exits.
//
// # PI offload
//
// [Provider.PIOffload] hands signatures to an mlx5 adapter. THIS HAS NOT RUN ON
// HARDWARE, only against a stand-in written from the manual pages. So before each
// connection the adapter must pass a test on a connection to itself: the tuples
// that it makes are right, good blocks pass, spoiled ones are caught, a key works
// without a signature, and it is dead after a local invalidation. To check an adapter, run
//
//	iserctl login URL --provider rdma-core --pi-offload --pi require
//
// The adapter works on the arena in place, so a block that arrives in part keeps
// earlier bytes rather than zeros. Tuples are preset and counted as above.
// Software still does a signature that has no tuples on the wire, or has them
// interleaved in memory, or whose blocks or tuples lie in several pieces.
// On the accepting side an invalidation may overtake the
// Write before it and end the link, so the embedded target does not offload.
package rdmacore
