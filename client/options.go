package client

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// NoRecovery is the Options.RecoveryTimeout with which I/O never waits for a connection.
const NoRecovery time.Duration = -1

// Options changes how a LUN is opened. Its zero value has the defaults. Printing it
// shows no secret.
type Options struct {
	// InitiatorName is the name that the target's access list must have. By default it
	// is open-iscsi's, or else one that is derived from the machine's identity.
	InitiatorName string
	// CHAP is what the initiator proves, and TargetCHAP what the target must prove in
	// turn. Credentials in the URL come first.
	CHAP, TargetCHAP Credentials

	// ISID tells apart the sessions of one initiator. By default it is random, so a Disk
	// disturbs no other. But then a write of an earlier run, which crashed or whose Close gave up,
	// can still be on its way, and can land after a write of this one.
	//
	// To rule that out, give every run the same ISID, InitiatorName and portals. Open then
	// ends the earlier run's sessions, whatever its Queues and Spread, and waits for their
	// writes. If one of several portals is down or refuses a login, it resets the LUN
	// instead, which also aborts other hosts' commands. docs/recovery.md has the gaps of both.
	//
	// The earlier run must be dead, or its Disk closed. One that lives logs in again and
	// repeats its pending writes, over newer ones. Only a reservation keeps that one out.
	//
	// Start with 0x80 and choose three more bytes. The last two number the
	// Disk's sessions, and must be 0.
	ISID [6]byte

	// PI says whether to use protection information: by default, if the LUN has it.
	PI lun.PIMode
	// ReadOnly makes every change fail with block.ErrReadOnly.
	ReadOnly bool

	// Provider is "iwarp" or "rdma-core", for an iser:// URL. By default it is rdma-core
	// if an RDMA device leads to the portal, and else iwarp, which needs none.
	Provider string
	// Portals are further paths to the volume. Each is host[:port] or a whole URL of the same
	// transport, and may end in ?bind= with a local address or interface. A path takes from
	// the first URL whatever else it leaves out, credentials too. A secret in one of these
	// does show in JSON, and where Options is printed as an unexported field.
	Portals []string
	// Spread sends I/O over all the best paths at once. By default one carries it, and
	// the others wait for that to fail.
	Spread bool
	// Queues is how many sessions share the I/O: 1 by default, and at most lun.MaxQueues.
	Queues int

	// LoginTimeout bounds each login: by default 10 s, and 15 s to reconnect.
	LoginTimeout time.Duration
	// RecoveryTimeout is how long I/O waits for a lost connection: 2 minutes by default,
	// and not at all if it is negative, like NoRecovery. After that I/O fails with
	// block.ErrTransport, until the Disk has logged in again.
	RecoveryTimeout time.Duration

	// NoPing is for a target that answers no ping during a long command. Without pings, a
	// dead connection shows only when a command times out.
	NoPing bool

	// Events, if set, is told of what is worth logging, such as a lost connection. It is
	// called on a goroutine of its own, and events are dropped while it is slow.
	Events func(lun.Event)
}

// Format prints o as any struct, but masks the secrets in Portals.
func (o Options) Format(f fmt.State, verb rune) {
	type fields Options
	o.Portals = slices.Clone(o.Portals)
	for i, text := range o.Portals {
		o.Portals[i] = connect.Redact(text, []string{text})
	}
	{
		type Options fields // which has no methods, and for %#v the same name
		fmt.Fprintf(f, fmt.FormatString(f, verb), Options(o))
	}
}

// Credentials are one side's CHAP user and secret. The zero value has neither. No verb
// of package fmt prints the secret.
type Credentials struct{ chap chap.Credentials }

// NewCredentials returns the credentials of user.
func NewCredentials(user, secret string) Credentials {
	return Credentials{chap.Credentials{User: user, Secret: chap.NewSecret(secret)}}
}

var piModes = map[lun.PIMode]string{lun.PIAuto: connect.PIAuto, lun.PIRequire: connect.PIRequire, lun.PIOff: connect.PIOff}

// check covers what package connect leaves to its caller.
func (o *Options) check() error {
	switch {
	case piModes[o.PI] == "":
		return fmt.Errorf("PI is lun.PIAuto, lun.PIRequire or lun.PIOff, not %d", o.PI)
	case o.Queues < 0 || o.Queues > lun.MaxQueues:
		return fmt.Errorf("there can be 1 to %d Queues, not %d", lun.MaxQueues, o.Queues)
	case len(o.Portals) >= lun.MaxPaths:
		return fmt.Errorf("there can be at most %d Portals, not %d", lun.MaxPaths-1, len(o.Portals))
	case o.LoginTimeout < 0:
		return errors.New("LoginTimeout cannot be negative")
	case o.ISID[4] != 0 || o.ISID[5] != 0:
		// Else the ISIDs ...01 and ...02 would look distinct, and yet end each other's sessions.
		return errors.New("the last two bytes of ISID number the sessions, and must be 0")
	}
	return nil
}

// forURL returns o as package connect takes it, not yet resolved.
func (o *Options) forURL(url string) (connect.Options, error) {
	u, err := connect.ParseURL(url)
	if err := cmp.Or(err, o.check()); err != nil {
		return connect.Options{}, err
	}
	c := connect.Options{
		URL: u, InitiatorName: o.InitiatorName, PI: piModes[o.PI], ReadOnly: o.ReadOnly,
		Provider: o.Provider, Portals: o.Portals, Queues: o.Queues, LoginTimeout: o.LoginTimeout,
		RecoveryTimeout: max(cmp.Or(o.RecoveryTimeout, connect.DefaultRecoveryTimeout), 0),
	}
	if o.Spread {
		c.PathPolicy = connect.PathSpread
	}
	if o.NoPing {
		c.PingInterval = connect.PingOff
	}
	if o.ISID != [6]byte{} {
		c.ISID = hex.EncodeToString(o.ISID[:])
	}
	return c, nil
}

func (o *Options) secrets() connect.Secrets {
	return connect.Secrets{CHAP: o.CHAP.chap, TargetCHAP: o.TargetCHAP.chap}
}
