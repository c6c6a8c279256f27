package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/iserctl/iserctl/internal/connect/option"
)

const (
	// recordVersion rises when an older reader would misunderstand the record.
	recordVersion = 1
	draftSuffix   = ".new"
)

var (
	errDamagedRecord = errors.New("the record is damaged")
	errNewerRecord   = errors.New("a newer version of iserctl wrote the record")
)

// legacy is what a takeover must know of the writes so far. It changes as the attachment runs.
type legacy struct {
	WriteCache  bool   `json:"write_cache,omitzero"`
	WritesLost  bool   `json:"writes_lost,omitzero"`
	Fenced      bool   `json:"fenced,omitzero"`
	Flushed     bool   `json:"flushed,omitzero"`
	Portal      string `json:"portal,omitzero"`
	PortalGroup string `json:"portal_group,omitzero"`
}

// record is what others need to know of an attachment. It holds no secret.
type record struct {
	Version int `json:"version"`
	Status
	legacy
	DeviceOwner   string          `json:"device_owner,omitzero"` // the Owner of the front end's Place
	SavedAs       string          `json:"saved_as,omitzero"`
	IsSocket      bool            `json:"is_socket"` // for the versions that know no Frontend
	AskedReadOnly bool            `json:"asked_read_only"`
	Settings      option.Settings `json:"settings,omitzero"`
	// SessionsKept says that the process has written a session file in the state folder.
	SessionsKept bool `json:"sessions_kept,omitzero"`
}

// UnmarshalJSON gives the record of an older version its Frontend.
func (r *record) UnmarshalJSON(text []byte) error {
	type plain record
	err := json.Unmarshal(text, (*plain)(r))
	if r.Frontend == "" && r.IsSocket {
		r.Frontend = option.NBDSocket
	} else if r.Frontend == "" {
		r.Frontend = option.NBD
	}
	return err
}

func (r record) encode() []byte {
	text, _ := json.MarshalIndent(r, "", "  ") // it holds only text and numbers
	return append(text, '\n')
}

// save replaces the record of a slot that has no process.
func (s slot) save(r record) error { return replaceFile(s.recordPath(), r.encode()) }

func (s slot) load() (record, error) {
	text, err := os.ReadFile(s.recordPath())
	if err != nil {
		return record{}, err
	}
	r, err := parseRecord(text)
	if err != nil {
		return record{}, fmt.Errorf("%s: %w", s.recordPath(), err)
	}
	return r, nil
}

func parseRecord(text []byte) (record, error) {
	var r record
	// A field of the wrong type does not keep the version from being read.
	err := json.Unmarshal(text, &r)
	switch {
	case r.Version > recordVersion:
		return record{}, errNewerRecord
	case err != nil || r.Version != recordVersion:
		return record{}, errDamagedRecord
	case r.Frontend.Frontend() == nil:
		return record{}, errNewerRecord
	}
	return r, nil
}
