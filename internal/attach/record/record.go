// Package record is the runtime record: what an attachment's process tells others
// of itself, in a file and on its control socket. docs/files.md describes the format.
package record

import (
	"encoding/json"
	"errors"

	"github.com/iserctl/iserctl/internal/connect/option"
)

const (
	// Version rises when an older reader would misunderstand the record.
	Version = 1
)

// Errors of Parse.
var (
	ErrDamaged = errors.New("the record is damaged")
	ErrNewer   = errors.New("a newer version of iserctl wrote the record")
)

// WriteState is what a takeover must know of the writes so far. It changes as the attachment runs.
type WriteState struct {
	WriteCache  bool   `json:"write_cache,omitzero"`
	WritesLost  bool   `json:"writes_lost,omitzero"`
	Fenced      bool   `json:"fenced,omitzero"`
	Flushed     bool   `json:"flushed,omitzero"`
	Portal      string `json:"portal,omitzero"`
	PortalGroup string `json:"portal_group,omitzero"`

	Reservation Reservation `json:"reservation,omitzero"`
}

// Reservation is a lun.Registration, as it is stored.
type Reservation struct {
	Key            uint64 `json:"key,omitzero,string"`
	Former         uint64 `json:"former_key,omitzero,string"`
	Persist        bool   `json:"persist,omitzero"`
	AllTargetPorts bool   `json:"all_target_ports,omitzero"`
	Holds          bool   `json:"holds,omitzero"`
	Copied         bool   `json:"copied,omitzero"`

	CopiesBefore     int    `json:"copies_before,omitzero"`
	GenerationBefore uint32 `json:"generation_before,omitzero"`
}

// Record is what others need to know of an attachment. It holds no secret.
type Record struct {
	Version int `json:"version"`
	Status
	WriteState
	DeviceOwner   string          `json:"device_owner,omitzero"` // the Owner of the front end's Place
	SavedAs       string          `json:"saved_as,omitzero"`
	IsSocket      bool            `json:"is_socket"` // for the versions that know no Frontend
	AskedReadOnly bool            `json:"asked_read_only"`
	Settings      option.Settings `json:"settings,omitzero"`
	// SessionsKept says that the process has written a session file in the state folder.
	SessionsKept bool `json:"sessions_kept,omitzero"`
}

// UnmarshalJSON gives the record of an older version its Frontend.
func (r *Record) UnmarshalJSON(text []byte) error {
	type plain Record
	err := json.Unmarshal(text, (*plain)(r))
	if r.Frontend == "" && r.IsSocket {
		r.Frontend = option.NBDSocket
	} else if r.Frontend == "" {
		r.Frontend = option.NBD
	}
	return err
}

// Encode returns the content of the record's file.
func (r Record) Encode() []byte {
	text, _ := json.MarshalIndent(r, "", "  ") // it holds only text and numbers
	return append(text, '\n')
}

// Parse is the reverse of Encode.
func Parse(text []byte) (Record, error) {
	var r Record
	// A field of the wrong type does not keep the version from being read.
	err := json.Unmarshal(text, &r)
	switch {
	case r.Version > Version:
		return Record{}, ErrNewer
	case err != nil || r.Version != Version:
		return Record{}, ErrDamaged
	case r.Frontend.Frontend() == nil:
		return Record{}, ErrNewer
	}
	return r, nil
}
