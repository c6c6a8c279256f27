package connect

import (
	"strings"
	"time"
)

// Settings is how a connection was asked for, in a form that can be stored and
// compared. It holds no secret.
type Settings struct {
	// CHAP and TargetCHAP are fingerprints.
	CHAP         string `json:"chap,omitzero"`
	TargetCHAP   string `json:"target_chap,omitzero"`
	Auth         string `json:"auth,omitzero"`
	HeaderDigest bool   `json:"header_digest,omitzero"`
	DataDigest   bool   `json:"data_digest,omitzero"`
	Registration string `json:"registration,omitzero"`
	PIOffload    bool   `json:"pi_offload,omitzero"`
	MaxTransfer  int    `json:"max_transfer,omitzero"`

	Portals         string        `json:"portals,omitzero"` // separated by spaces
	ExtraQueues     int           `json:"extra_queues,omitzero"`
	RecoveryTimeout time.Duration `json:"recovery_timeout_ns,omitzero"`

	// These are zero at their defaults, as in the records from before they could be set.
	Depth        int           `json:"depth,omitzero"`
	LoginTimeout time.Duration `json:"login_timeout_ns,omitzero"`
	PingInterval time.Duration `json:"ping_interval_ns,omitzero"`
	PingTimeout  time.Duration `json:"ping_timeout_ns,omitzero"`
	ISID         string        `json:"isid,omitzero"`
}

// Settings returns those of o.
func (o *Options) Settings() Settings {
	u := o.URL
	return Settings{
		CHAP: fingerprint(u.CHAP, u), TargetCHAP: fingerprint(u.TargetCHAP, u), Auth: u.Auth.String(),
		HeaderDigest: u.HeaderDigest, DataDigest: u.DataDigest,
		Registration: unless(RegistrationAuto, o.Registration), PIOffload: o.PIOffload, MaxTransfer: int(o.MaxTransfer),
		Portals: strings.Join(o.Portals, " "), ExtraQueues: max(o.Queues-1, 0), RecoveryTimeout: o.RecoveryTimeout,
		Depth: unless(MaxDepth, o.Depth), LoginTimeout: o.LoginTimeout,
		PingInterval: unless(DefaultPing, o.PingInterval), PingTimeout: unless(DefaultPing, o.PingTimeout),
		ISID: o.ISID,
	}
}

// unless returns value, or zero if it is the usual one.
func unless[T comparable](usual, value T) (zero T) {
	if value == usual {
		return zero
	}
	return value
}

// Differences names the settings in which s and other differ, as the user knows them.
func (s Settings) Differences(other Settings) []string {
	var names []string
	compare := func(name string, same bool) {
		if !same {
			names = append(names, name)
		}
	}
	compare("the CHAP credentials", s.CHAP == other.CHAP)
	compare("the target's CHAP credentials", s.TargetCHAP == other.TargetCHAP)
	compare("auth", s.Auth == other.Auth)
	compare("header_digest", s.HeaderDigest == other.HeaderDigest)
	compare("data_digest", s.DataDigest == other.DataDigest)
	compare("--registration", s.Registration == other.Registration)
	compare("--pi-offload", s.PIOffload == other.PIOffload)
	compare("--max-transfer", s.MaxTransfer == other.MaxTransfer)
	compare("--portal", s.Portals == other.Portals)
	compare("--queues", s.ExtraQueues == other.ExtraQueues)
	compare("--recovery-timeout", s.RecoveryTimeout == other.RecoveryTimeout)
	compare("--depth", s.Depth == other.Depth)
	compare("--login-timeout", s.LoginTimeout == other.LoginTimeout)
	compare("--ping-interval", s.PingInterval == other.PingInterval)
	compare("--ping-timeout", s.PingTimeout == other.PingTimeout)
	compare("--isid", s.ISID == other.ISID)
	return names
}
