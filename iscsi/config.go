package iscsi

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	// targetReceives is how many PDUs the Linux iSER target can hold unanswered,
	// whatever its CmdSN window says.
	targetReceives = 128
	// controlPDUs is the part of that which is kept for pings, task management and logout.
	controlPDUs = 8
	maxDepth    = targetReceives - controlPDUs

	// defaultMaxTransfer is what tgt takes over iSER; more ends the connection.
	defaultMaxTransfer = 512 << 10
	maxNameLen         = 223 // RFC 7143, 4.2.7.1
)

// Config describes a session. Zero limits and timers take their defaults.
type Config struct {
	InitiatorName string
	TargetName    string
	// ISID tells this session from others with the same two names. A login with
	// the ISID of an older session ends that one, and so fences it. To Login, zero
	// is an ISID like any other; see RandomISID.
	ISID [6]byte

	// CHAP, if set, is what we prove to a target that asks. TargetCHAP, if set
	// too, is what the target must prove, or the login fails with ErrTargetProof.
	CHAP, TargetCHAP Credentials
	// CHAPHash is the only hash to use: MD5, SHA1, SHA256 or SHA3_256. By default
	// it is MD5, or any other that a target takes after it has refused MD5.
	CHAPHash crypto.Hash

	// Limits is what to ask of the transport: by default, and at most, 120
	// commands; by default 512 KiB each.
	Limits Limits

	// PingInterval is the silence after which the target is pinged, and
	// PingTimeout how much more silence ends the session. Both default to 5 s.
	PingInterval, PingTimeout time.Duration
	// NoPing turns pings off, so that silence alone never ends the session. The
	// timers of commands and the transport's own errors still do.
	NoPing bool

	// Moves, if set, lets later logins start where a target has moved for good.
	Moves *Moves

	// BatchEnd, if set, follows each batch of Task.Done calls. Tasks that were
	// submitted by the time it returns need no Kick. It must not block.
	BatchEnd func()
	// Attention, if set, gets the sense data that the target sends on its own.
	// It must not block.
	Attention func(scsi.LUN, scsi.Sense)
	// AskedToLeave, if set, is told when the target asks for a logout, and must see to
	// that soon. Otherwise the session logs out at once. It must not block.
	AskedToLeave func()
}

func (c *Config) setDefaults() {
	c.Limits.Depth = min(cmp.Or(c.Limits.Depth, maxDepth), maxDepth)
	c.Limits.MaxTransfer = cmp.Or(c.Limits.MaxTransfer, defaultMaxTransfer)
	c.PingInterval = cmp.Or(c.PingInterval, 5*time.Second)
	c.PingTimeout = cmp.Or(c.PingTimeout, 5*time.Second)
}

func (c *Config) validate(discovery bool) error {
	if min(c.Limits.Depth, c.Limits.MaxTransfer) < 0 || min(c.PingInterval, c.PingTimeout) < 0 {
		return errors.New("a session's limits and timers cannot be negative")
	}
	err := errors.Join(checkName("initiator", c.InitiatorName), c.checkCHAP())
	if !discovery {
		err = errors.Join(err, checkName("target", c.TargetName))
	}
	return err
}

// checkName holds a name only to what the wire needs, because real names break the other rules.
func checkName(whose, name string) error {
	if name == "" || len(name) > maxNameLen || strings.ContainsRune(name, 0) {
		return fmt.Errorf("the %s name must be 1 to %d bytes with no zero byte, like iqn.2026-01.com.example:name", whose, maxNameLen)
	}
	return nil
}
