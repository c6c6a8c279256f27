// Package daemon is the process that serves one attachment.
//
// Each attached LUN has a process of its own, so that a fault in one disk cannot
// touch another. It lives in these steps:
//
//  1. It takes the attachment's lock, or answers for the process that has it (claim.go).
//  2. It decides whether to take over the disk of a dead process (takeover.go).
//  3. It reserves the front end, logs in, fences older sessions and starts the front end (start.go).
//  4. It answers on its control socket until something asks it to end (command.go, ending.go).
//  5. It takes the layers down from the top, and leaves or removes its files (exit.go).
package daemon
