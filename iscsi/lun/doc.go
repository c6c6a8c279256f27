// Package lun presents a SCSI logical unit as a [block.Disk]. It probes the LUN,
// splits requests to fit the target, keeps protection information on every block
// that crosses the wire, and carries I/O over lost connections and failed paths.
//
// A command is sent again, or failed and followed by others, only once the
// session that had it is fenced and the LUN is known to be the same volume.
//
// # Ownership
//
// A request and its memory are the Disk's from Submit to Complete, as package block
// describes. Commands point into that memory, so this package copies no data, and
// a command that is repeated has the same bytes and the same tuples.
//
// A link is a session for each queue, all on one path. A Disk has one at a time, or with
// Config.Spread one for each path in use. A goroutine, the supervisor, alone changes them.
// Requests run on the goroutine of their caller until they are sent, and on that of the
// transport from then on.
//
// # Locking
//
// Each queue has a mutex, which is taken before those of its session, datamover and
// provider, in that order. None is held while an Owner or a function of the Config
// runs. Reads and writes that succeed take no lock of another queue or of the Disk.
// A flush and a failure briefly take one that the queues share.
//
// # Deadlocks
//
//   - An Owner runs on the goroutine that receives the session's responses. It may
//     submit and kick, but must not call what waits for the target: Do, ReadUnchecked,
//     Rescan, Fence, Borrow or Close.
//   - A new link carries nothing until Config.Changed has returned, so that function
//     must not wait for a request either.
//   - While the target is away, requests wait for up to Config.RecoveryTimeout, and
//     keep their memory. Only Close, with a context that ends, cuts that short.
package lun
