package targetcmd

import (
	"os"
	"slices"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/pi"
)

// Status is a running target in JSON. Scripts rely on it.
type Status struct {
	PID            int              `json:"pid"`
	Name           string           `json:"name"`
	Config         string           `json:"config,omitzero"`
	Listen         string           `json:"listen"`
	TCPListen      string           `json:"tcp_listen,omitzero"`
	MaxConnections int              `json:"max_connections"`
	ReloadError    string           `json:"reload_error,omitzero"`
	LUNs           []LUNStatus      `json:"luns"`
	Sessions       []target.Session `json:"sessions"`

	socket string
}

// LUNStatus is one of its LUNs.
type LUNStatus struct {
	Number    int      `json:"lun"`
	State     string   `json:"state"`
	Path      string   `json:"path"`
	Size      int64    `json:"size"`
	BlockSize int      `json:"block_size"`
	PIType    pi.Type  `json:"pi_type"`
	ReadOnly  bool     `json:"read_only"`
	Serial    string   `json:"serial"`
	Users     []string `json:"users,omitzero"` // nil for everyone
	URLs      []string `json:"urls"`
}

// The states of a LUN.
const (
	stateServing  = "serving"
	stateRemoving = "removing"
)

// status waits for no disk.
func (s *server) status() Status {
	st := Status{
		PID: os.Getpid(), Name: s.settings.Name, Config: s.options.Config, Listen: s.target.Addr().String(),
		MaxConnections: s.settings.MaxConnections, LUNs: []LUNStatus{}, Sessions: s.target.Sessions(),
	}
	if addr := s.target.TCPAddr(); addr != nil {
		st.TCPListen = addr.String()
	}
	for i := range st.Sessions { // JSON would leave some control characters as they are
		st.Sessions[i].Initiator = printable.Line(st.Sessions[i].Initiator)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal != nil {
		st.ReloadError = s.refusal.Error()
	}
	for l := range s.departing {
		st.LUNs = append(st.LUNs, l.status(stateRemoving))
	}
	for _, l := range s.luns {
		status := l.status(stateServing)
		for _, u := range s.urls(l.number) {
			status.URLs = append(status.URLs, u.String())
		}
		st.LUNs = append(st.LUNs, status)
	}
	slices.SortStableFunc(st.LUNs, func(a, b LUNStatus) int { return a.Number - b.Number })
	return st
}

func (l *lun) status(state string) LUNStatus {
	return LUNStatus{
		Number: l.number, State: state, Path: l.Path(), Size: int64(l.size()), BlockSize: l.BlockSize(), PIType: l.PIType(),
		ReadOnly: l.ReadOnly(), Serial: l.ID().String(), Users: l.config.Load().Users, URLs: []string{},
	}
}
