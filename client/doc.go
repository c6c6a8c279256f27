// Package client reads and writes a LUN from a Go program, over iSER or TCP. It needs
// no root, no kernel module and no other process, and changes nothing process-wide.
//
//	disk, err := client.Open(ctx, "iser://host/iqn.2026-01.com.example:disks/0", nil)
//
// If the LUN has T10 protection information (PI), every block that was written with it
// is checked. A lost connection is made again, and I/O waits for that. Package
// clienttest has a target to try this on.
//
// # Alignment and parallel calls
//
// Any offset and length will do. ReadAt and WriteAt move whole blocks straight from and
// to the caller's memory. A write to part of a block first reads the block, so it costs
// a second round trip, and fails if the block is damaged.
//
// Calls on different blocks run in parallel, as do all reads. The others take turns, so
// writes to different bytes of a block never undo each other. That holds within one
// Disk: another Disk or host must not write to the same blocks at the same time.
//
// # Cancellation
//
// Nothing touches the caller's memory after a call has returned. A command cannot be
// called back, so a call whose context can end copies its data, and returns as soon as
// the context ends. A cancelled write may still land, wholly or in part. Later calls on
// its blocks wait until that is settled, so it never lands after a later write.
//
// # Tuples
//
// [Disk.ReadWithTuples] and [Disk.WriteWithTuples] carry the caller's own tuples. Any
// other write gives a whole block the application tag 0. A block that is written only in
// part keeps its tags and gets a new guard. If its tags had turned the checks off, as
// those of a block that was never written do, it gets a whole new tuple.
//
// # Errors
//
// Test for the kinds of package block with errors.Is, such as [block.ErrProtection] and
// [block.ErrTransport]. errors.As finds a *[lun.PIError], which names the block. A call that
// its context ended fails with an error that is both that context's error and its cause.
// No error holds a secret.
package client
