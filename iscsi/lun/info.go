package lun

import (
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// Info is what probing found. Its strings are printable.
type Info struct {
	Vendor, Product, Revision string
	// Identity is the LUN's best designator, like "naa.6001405...". It and
	// Serial are empty if the target reports none.
	Identity, Serial string

	Size      int64 // bytes
	BlockSize int   // bytes, without the tuple
	// PIType is the protection in use, and FormattedPI what the LUN has.
	PIType, FormattedPI pi.Type

	ReadOnly   bool // by request, or because the LUN is write-protected
	WriteCache bool // a write can be acknowledged before it is durable
	// WritesLost says that acknowledged writes may be gone, and some client may not have seen a flush fail for that yet.
	WritesLost bool
	// Fenced says that the Disk is closed and has left no write in doubt.
	Fenced bool
	// Flushed says that it is closed and has left none in the target's cache.
	Flushed bool
	// Sessions is what a later Disk has to fence otherwise.
	Sessions Sessions
	// Registration is the Disk's reservation key, which a later Disk goes on with.
	Registration Registration
	// Limits and Provisioning are what the LUN states.
	Limits       scsi.BlockLimits
	Provisioning scsi.Provisioning
	// MaxTransfer is the most data bytes in one command.
	MaxTransfer int

	// The rest describes the latest link to the LUN.
	Address             scsi.LUN
	Portal, PortalGroup string
	// Depth is the most commands in flight in each queue.
	Depth int
	// Transport describes how data is moved, for display.
	Transport string
	// KeyWarning, unless it is empty, says how the target can reach more memory than that of a command.
	KeyWarning string
}

// State is the health of a Disk.
type State uint32

// The states.
const (
	Running    State = iota
	Recovering       // there is no session, and I/O waits for one
	Failed           // there is none yet after the recovery timeout, and I/O fails
	Closed
)

// String returns the state in lower case.
func (s State) String() string { return [...]string{"running", "recovering", "failed", "closed"}[s] }

// Stats counts what a Disk has done since it was opened.
type Stats struct {
	// Requests that succeeded, and their bytes.
	Reads, Writes, Flushes uint64
	ReadBytes, WriteBytes  uint64
	// Errors counts the requests that failed.
	Errors uint64
	// Retries counts the commands that were sent again.
	Retries    uint64
	Reconnects uint64

	// PIErrors counts the commands that failed a protection check at either end, and
	// the writes that came with a wrong tuple.
	PIErrors uint64
	// Blocks that were read with PI: those that passed their checks, and those
	// whose tuple turned the checks off because they were never written.
	PIBlocksVerified, PIBlocksUnchecked uint64
	// PIBlocksFailed counts the bad blocks in the commands of PIErrors. It is one
	// for a write, and for a command whose blocks only the target has judged.
	PIBlocksFailed uint64
	// PIErrorsOnArrival counts those of PIErrors that are writes which came with a wrong tuple.
	PIErrorsOnArrival uint64
	// PIBlocksFromCaller counts the blocks of the reads and writes that succeeded with the caller's own tuples.
	PIBlocksFromCaller uint64

	// InFlight is the number of requests that are pending now.
	InFlight uint64
	// DroppedEvents counts the events that Config.Events was too slow for.
	DroppedEvents uint64

	// Registrations counts the RDMA keys that were made for one command each. The target
	// invalidated some with its response, we did others, and the rest ended with their connection.
	Registrations, RemoteInvalidations, LocalInvalidations uint64
	// The data of the commands that the target called a success, without tuples: what the CPU copied
	// through a buffer of the transport's, and what the device or the socket took or put in place.
	CopiedBytes, DirectBytes uint64
}

func (s Stats) served() uint64 { return s.Reads + s.Writes + s.Flushes }

// add adds the counters of a queue.
func (s *Stats) add(q *Stats) {
	s.Reads += q.Reads
	s.Writes += q.Writes
	s.Flushes += q.Flushes
	s.ReadBytes += q.ReadBytes
	s.WriteBytes += q.WriteBytes
	s.Errors += q.Errors
	s.Retries += q.Retries
	s.PIErrors += q.PIErrors
	s.PIBlocksVerified += q.PIBlocksVerified
	s.PIBlocksUnchecked += q.PIBlocksUnchecked
	s.PIBlocksFailed += q.PIBlocksFailed
	s.PIErrorsOnArrival += q.PIErrorsOnArrival
	s.PIBlocksFromCaller += q.PIBlocksFromCaller
	s.InFlight += q.InFlight
	s.Registrations += q.Registrations
	s.RemoteInvalidations += q.RemoteInvalidations
	s.LocalInvalidations += q.LocalInvalidations
	s.CopiedBytes += q.CopiedBytes
	s.DirectBytes += q.DirectBytes
}

// countTransfer counts what the transport did for a command that has come back.
func (s *Stats) countTransfer(t *command) {
	if t.Registered {
		s.Registrations++
	}
	switch t.Invalidation {
	case iscsi.InvalidatedRemotely:
		s.RemoteInvalidations++
	case iscsi.InvalidatedLocally:
		s.LocalInvalidations++
	}
	if t.Err != nil || t.Moved == 0 {
		return
	}
	data := uint64(t.size)
	if wire := t.Signature.WireLen(int(data)); t.Moved < wire {
		data = data * uint64(t.Moved) / uint64(wire)
	}
	direct := min(uint64(t.Direct), data)
	s.DirectBytes += direct
	s.CopiedBytes += data - direct
}
