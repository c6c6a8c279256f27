package control

import (
	"errors"
	"time"

	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

// The control protocol is one JSON request and one JSON reply on each
// connection. A process outlives upgrades of the binary, so fields and
// operations may be added but never change their meaning.
const (
	OpStatus       = "status"
	OpLogout       = "logout"
	OpMend         = "mend"
	OpRescan       = "rescan"
	OpReservations = "reservations"
	OpRestart      = "restart"
	OpReserve      = "reserve"

	maxMessage = 1 << 20
	// controlTimeout bounds the server's wait for a request, or for room for a reply.
	controlTimeout = 2 * time.Second
)

// Request is what a command asks.
type Request struct {
	Op      string             `json:"op"`
	Force   bool               `json:"force,omitempty"`
	Change  reservation.Change `json:"change,omitzero"`
	Program string             `json:"program,omitzero"`
	Timing  bool               `json:"timing,omitzero"` // a status is to have it
	// KeepsClients says that Program takes over the clients of a socket. An older one would leave them hanging.
	KeepsClients bool       `json:"keeps_clients,omitzero"`
	Patch        mend.Patch `json:"patch,omitzero"`
}

// Reply is the answer. Which fields it has depends on the operation.
type Reply struct {
	Record       record.Record     `json:"record,omitzero"`
	Stats        counter.Stats     `json:"stats,omitzero"`
	Timing       Timing            `json:"timing,omitzero"`
	Growth       Growth            `json:"growth,omitzero"`
	Reservations reservation.State `json:"reservations,omitzero"`
	Mend         *mend.Result      `json:"mend,omitzero"` // nil only from a version that cannot mend
	Failure      failure           `json:"failure,omitzero"`
}

// failure is an error on its way to another process.
type failure struct {
	Message string    `json:"message"`
	Code    exit.Code `json:"code"`
}

// FailureOf keeps the message and the exit code of err, which may be nil.
func FailureOf(err error) failure {
	if err == nil {
		return failure{}
	}
	return failure{err.Error(), exit.CodeOf(err)}
}

// Err is the reverse of FailureOf.
func (f failure) Err() error {
	if f.Code == exit.OK {
		return nil
	}
	return exit.With(f.Code, errors.New(f.Message))
}

// Growth is the result of a rescan, in bytes. Scripts rely on its JSON form.
type Growth struct {
	OldSize int64 `json:"old_size"`
	Size    int64 `json:"size"`
}

// Timing is lun.Timing on the control socket.
type Timing struct {
	// Started is when the counters were zero. A restart or a takeover changes it.
	Started        time.Time          `json:"started"`
	Read           histogram.Snapshot `json:"read"`
	Write          histogram.Snapshot `json:"write"`
	Flush          histogram.Snapshot `json:"flush"`
	PendingSeconds float64            `json:"pending_seconds"`
}

// Both ends know these limits, so that the one who asks waits long enough to hear why something failed.
const (
	// AskTimeout is how long a command waits for the one process that it is about.
	AskTimeout = 5 * time.Second
	// CommandTimeout bounds a request that has to ask the target.
	CommandTimeout = 60 * time.Second
	// DrainTimeout bounds an orderly end. It is below the 90 s after which systemd kills.
	DrainTimeout = 60 * time.Second
	// ForceTimeout is what is left of it after logout --force.
	ForceTimeout = 1500 * time.Millisecond
)

// ErrNoAnswer is the cause when one of those limits ends a wait for the target.
var ErrNoAnswer = errors.New("the target did not answer in time")
