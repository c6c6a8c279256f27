package record

import (
	"cmp"
	"fmt"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// State is the condition of an attachment.
type State string

// The process reports the first five of itself. The others are seen from outside.
const (
	Starting     State = "starting"
	Running      State = "running"
	Recovering   State = "recovering" // the connection is lost, and I/O waits
	Failed       State = "failed"     // it has been lost for too long, and I/O fails
	Stopping     State = "stopping"
	Stopped      State = "stopped" // by a signal
	Unresponsive State = "unresponsive"
	Dead         State = "dead"
)

// Serves reports whether the process has finished its login and begun no logout.
func (s State) Serves() bool { return s == Running || s == Recovering || s == Failed }

// Where protection starts.
const (
	FromApplication = "application" // or its kernel, or a virtual machine
	FromIserctl     = "iserctl"
)

// Path is the condition of one path. Scripts rely on its JSON form.
type Path struct {
	Portal string `json:"portal"` // with what sets the path apart, if another has that portal too
	URL    string `json:"url,omitzero"`
	State  string `json:"state"`
	Access string `json:"access,omitzero"`
	Error  string `json:"error,omitzero"`
}

// DescribePaths gives the paths of a Disk, which urls have led to, the form that is printed.
func DescribePaths(paths []lun.Path, urls []connect.URL) []Path {
	described := make([]Path, len(paths))
	for i, p := range paths {
		described[i] = Path{Portal: p.Portal, URL: urls[i].Shareable(), State: p.State.String()}
		if p.Err != nil {
			described[i].Error = p.Err.Error()
		} else if len(paths) > 1 && p.State != lun.PathDown { // a lone path's is not asked for
			described[i].Access = p.Access.String()
		}
	}
	return described
}

// Status describes an attachment. Scripts rely on its JSON form.
type Status struct {
	URL           string        `json:"url"`
	Device        string        `json:"device"`            // the block device, or the absolute path of the socket
	Frontend      frontend.Kind `json:"frontend,omitzero"` // empty if the record is lost and no device is left
	PID           int           `json:"pid"`
	State         State         `json:"state"`
	Provider      string        `json:"provider"`
	Registration  string        `json:"registration,omitzero"`
	KeyWarning    string        `json:"key_warning,omitzero"` // as lun.Info has it
	Transport     string        `json:"transport"`
	Depth         int           `json:"depth,omitzero"`
	MaxTransfer   int           `json:"max_transfer,omitzero"`
	PIType        pi.Type       `json:"pi_type"` // in use
	PIFormat      pi.Type       `json:"pi_format"`
	PIMode        string        `json:"pi_mode"`
	PIFrom        string        `json:"pi_from,omitzero"`        // empty without PI
	PIFromReason  string        `json:"pi_from_reason,omitzero"` // why a front end that can carry tuples does not
	Size          int64         `json:"size"`
	BlockSize     int           `json:"block_size"`
	ReadOnly      bool          `json:"read_only"`
	Identity      string        `json:"identity"`
	Serial        string        `json:"serial"`
	Vendor        string        `json:"vendor,omitzero"`
	Product       string        `json:"product,omitzero"`
	Revision      string        `json:"revision,omitzero"`
	AdapterPath   string        `json:"adapter_path,omitzero"` // as udev.AdapterPath gave it at the first login
	InitiatorName string        `json:"initiator_name"`
	ISID          string        `json:"isid"`
	Log           string        `json:"log"`
	Queues        int           `json:"queues,omitzero"`
	PathPolicy    string        `json:"path_policy,omitzero"`
	// These come only from a process that answers.
	Paths      []Path `json:"paths,omitzero"`
	Goroutines int    `json:"goroutines,omitzero"`
}

// Name returns what to call the attachment in a message.
func (s *Status) Name() string { return cmp.Or(s.Device, s.URL, "the attachment of "+s.Log) }

// CheckTakeover fails if no other process could take the attachment's disk over.
func (s *Status) CheckTakeover() error {
	if device, ok := s.Frontend.Device(); ok {
		return device.CheckTakeover(s.Device)
	} else if s.Frontend != "" && s.Frontend.Frontend() == nil {
		return fmt.Errorf("%s has the front end %q, which this version of iserctl lacks; use the newer one", s.Name(), s.Frontend)
	}
	return nil
}

// NotePIStart sets where protection starts, for a disk that e serves now.
func (s *Status) NotePIStart(e frontend.Export) {
	s.PIFrom, s.PIFromReason = "", ""
	if s.PIType == pi.None {
		return
	}
	s.PIFrom = FromIserctl
	if carrier, ok := e.(frontend.TupleCarrier); ok {
		if err := carrier.CheckTuples(); err != nil {
			s.PIFromReason = err.Error()
		} else {
			s.PIFrom = FromApplication
		}
	}
}

// Volume returns the one that the attachment has.
func (s *Status) Volume() option.Volume {
	return option.Volume{Identity: s.Identity, Serial: s.Serial, PIType: s.PIType}
}
