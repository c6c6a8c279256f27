// Package iser is the iSER datamover (RFC 7145): it carries iSCSI PDUs in RDMA
// Sends, and lets the target move each command's data through a key that serves
// that command alone. A small write may carry its data in its Send instead.
// Give a [Dialer] to package iscsi or lun.
//
// # Ownership
//
// A connection borrows the memory of a Transfer from Command until it reports the
// response or its own end. By then the key is dead, whether the target or we
// invalidated it, and only then are the bytes counted and the tuples' result read.
// The data of an inline write has left our memory, or else its response is a failure.
// Any failure ends the connection, and that alone gives back what is in flight.
//
// Each command that may be in flight has a slot with a region of its own, made by
// Dial, so a command never waits for one. Regions end with their connection.
//
// # Locking
//
// One mutex guards a connection's slots. It is taken after the session's and before
// the provider's. It is held while work is posted, which keeps a registration in
// front of its Send, and never while the Receiver runs. Mappings are late, so a key
// that is slow to make or to kill costs no time under it.
//
// # Deadlocks
//
//   - The Receiver runs on the provider's goroutine, which also takes in the data and
//     the invalidations. If it waits for a command, that command never ends.
//   - Kick and Cancel may call the Receiver, so their caller must hold no lock that
//     the Receiver takes. Command and Send call nothing back.
package iser
