package lun

import (
	"cmp"
	"crypto"

	"github.com/iserctl/iserctl/iscsi"
)

// Route is a path on which the volume has names of its own, as on an array with a target
// for each controller. It is an element of Config.Paths or Earlier.Paths. Its fields take the
// place of those of the Config and its Session, even if they are zero.
type Route struct {
	iscsi.Dialer
	// Name stands for the path wherever a Portal is reported. It must tell the path
	// from the others, also after a restart. By default it is the Dialer's String.
	Name       string
	TargetName string
	LUN        int

	CHAP, TargetCHAP iscsi.Credentials
	CHAPHash         crypto.Hash
	// Moves should be the path's own: a target may send each local port to another portal.
	Moves *iscsi.Moves
}

// route returns all that a login through dialer needs.
func (c *Config) route(dialer iscsi.Dialer) Route {
	s := &c.Session
	r := Route{Dialer: dialer, TargetName: s.TargetName, LUN: c.LUN, CHAP: s.CHAP, TargetCHAP: s.TargetCHAP, CHAPHash: s.CHAPHash, Moves: s.Moves}
	switch own := dialer.(type) {
	case Route:
		r = own
	case *Route:
		r = *own
	}
	r.Name = cmp.Or(r.Name, r.String())
	return r
}

// session describes a login on r.
func (c *Config) session(r *Route, isid [6]byte) iscsi.Config {
	s := c.Session
	s.TargetName, s.CHAP, s.TargetCHAP, s.CHAPHash, s.ISID = r.TargetName, r.CHAP, r.TargetCHAP, r.CHAPHash, isid
	s.Moves = r.Moves
	return s
}

// smallSession describes the login of a session that carries no requests.
func (c *Config) smallSession(r *Route, isid [6]byte) iscsi.Config {
	s := c.session(r, isid)
	s.Limits, s.AskedToLeave = iscsi.Limits{Depth: 4, MaxTransfer: maxParameterData}, nil
	return s
}

// portalGroup names the portal group of a session on r. Each target numbers its own.
func (c *Config) portalGroup(r *Route, s *iscsi.Session) string {
	tag := s.Keys().Get("TargetPortalGroupTag")
	if r.TargetName != c.Session.TargetName {
		return r.TargetName + "," + tag
	}
	return tag
}
