// Package rundir is the runtime folder, through which commands find attachments.
//
// Each attachment has these files there, named after a hash of the LUN's URL:
//
//	ID.lock        locked for as long as the process lives
//	ID.sock        the control socket
//	ID.json        the record: what others need to know once the process is dead
//	ID.log         the log, and in ID.log.1 its older half
//	ID.options     for a saved attachment, the options that worked, with their secrets
//	ID.NAME.saved  empty; those options are of the saved attachment NAME
//
// Only the holder of the lock changes any of them. A process that ends in good
// order removes them all; after a crash, a login takes them over or a logout
// removes them. The session file in the state folder outlives even that.
package rundir
