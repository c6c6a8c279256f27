// Package option is the command line's side of a login: its options, where else
// they come from, and the exit codes and flag names in its errors.
//
// Table has one row for each option. The flags, their help and completions, the keys
// of a saved attachment, the runtime record's settings and the rules for a takeover
// all come from it.
package option

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// Login describes an attachment. A restart hands it to the next version of the
// program as gob, so fields may be added to it and to those within it, but never
// renamed, moved or given another type.
type Login struct {
	connect.Options
	// At most one of these is set. With none, the kernel picks an NBD device.
	Device, Socket, VhostSCSI, VhostBlk string
	Ublk                                bool
	// These say who may connect to Socket, VhostSCSI or VhostBlk. See SocketAccess.
	SocketOwner, SocketMode string

	LogFormat string // empty is text
	Poll      bool
	PinGuest  bool

	// Force attaches the LUN although the kernel's initiator has the LUN too.
	Force bool
	// Volume is what the LUN must still be, as far as its fields are set.
	Volume Volume
	// SavedAs is the saved attachment's name, in the process that a service manager runs
	// for it. That process takes the disk from any other, unmounts it before a signal ends
	// it, and counts a logout as success whatever that reports to the one who asked.
	SavedAs string
}

// Volume tells the storage behind a LUN number from other storage.
type Volume struct {
	Identity, Serial string
	PIType           pi.Type // in use
}

// MaxTimer is the limit of the timers for a login and for pings.
const MaxTimer = 24 * time.Hour

const minTimer = 100 * time.Millisecond

var providers = []string{connect.ProviderAuto, connect.ProviderIWARP, connect.ProviderRDMACore}

// Table lists the options in the order of a saved attachment's keys.
// No Flag, TOML or JSON name may ever change.
var Table = []Option{
	{
		Field: "Device", Flag: "device", TOML: "device", Usage: "use this `/dev/nbdX` instead of any free one",
		check: checkDevice, same: sameDevice,
	},
	{
		Field: "Socket", Flag: "nbd-socket", TOML: "nbd_socket", Usage: "serve NBD on a Unix socket at `PATH`, which needs no root",
		IsPath: true, check: checkSocket, same: sameSocket(NBDSocket),
	},
	{
		Field: "Ublk", Flag: "ublk", TOML: "ublk", Usage: "attach as /dev/ublkbN, which on Linux 7 carries the application's own PI",
		same: func(l *Login, a Attached) bool { return l.Ublk == (a.Frontend == Ublk) },
	},
	{
		Field: "VhostSCSI", Flag: "vhost-scsi", TOML: "vhost_scsi",
		Usage:  "serve a virtual machine's SCSI disk, with its own PI, on a vhost-user socket at `PATH`",
		IsPath: true, check: checkSocket, same: sameSocket(VhostSCSI),
	},
	{
		Field: "VhostBlk", Flag: "vhost-blk", TOML: "vhost_blk",
		Usage:  "serve a virtio-blk disk to a virtual machine or libblkio, on a vhost-user socket at `PATH`",
		IsPath: true, check: checkSocket, same: sameSocket(VhostBlk),
	},
	{
		Field: "SocketOwner", Flag: "socket-owner", TOML: "socket_owner", JSON: "socket_owner",
		Usage: "give the socket to `USER[:GROUP]`", check: checkSocketOwner, Takeover: MayChange,
	},
	{
		Field: "SocketMode", Flag: "socket-mode", TOML: "socket_mode", JSON: "socket_mode",
		Usage:  "the socket's `MODE` in octal; whoever can write to it has the whole disk (default " + privateMode + ")",
		zeroIs: privateMode, check: checkSocketMode, Takeover: MayChange,
	},
	{
		Field: "PI", Flag: "pi", TOML: "pi", Usage: "protection information: `auto|require|off`",
		Default: connect.PIAuto, choices: []string{connect.PIAuto, connect.PIRequire, connect.PIOff},
		same: func(l *Login, a Attached) bool { return l.PI == a.PI },
	},
	{
		Field: "ReadOnly", Flag: "read-only", TOML: "read_only", Usage: "refuse writes",
		same: func(l *Login, a Attached) bool { return l.ReadOnly == a.ReadOnly },
	},
	{
		Field: "Force", Flag: "force", TOML: "force", Usage: "attach a LUN although the kernel's initiator has it too",
		same: always,
	},
	{
		Field: "InitiatorName", Flag: "initiator-name", TOML: "initiator_name", Shared: true,
		Usage: "log in as `IQN` (default: open-iscsi's name, else a generated one)",
		check: checkInitiatorName, Takeover: OnceFenced,
		same: func(l *Login, a Attached) bool { return l.HasName(a.InitiatorName) },
	},
	{
		Field: "ISID", Flag: "isid", TOML: "isid", JSON: "isid",
		Usage: "the session's ISID in 12 `HEX` digits, for machines that share a machine id and an initiator name",
		check: checkISID, Takeover: OnceFenced,
	},
	{
		Field: "Provider", Flag: "provider", TOML: "provider", Shared: true, Usage: "RDMA provider: `auto|iwarp|rdma-core`",
		Default: connect.ProviderAuto, choices: providers, check: checkProvider, Takeover: MayChange,
		same: func(l *Login, a Attached) bool { return l.Provider == a.Provider },
	},

	// These are in the URL.
	{name: "force_usn", same: func(l *Login, a Attached) bool {
		return slices.ContainsFunc(l.Paths(), func(p connect.URL) bool { return p.Serial == "" || p.Serial == a.Serial })
	}},
	{name: "the CHAP credentials", JSON: "chap", Takeover: MayChange, setting: func(l *Login) any { return l.URL.Fingerprint(l.URL.CHAP) }},
	{
		name: "the target's CHAP credentials", JSON: "target_chap", Takeover: MayChange,
		setting: func(l *Login) any { return l.URL.Fingerprint(l.URL.TargetCHAP) },
	},
	{name: "auth", JSON: "auth", Takeover: MayChange, setting: func(l *Login) any { return l.URL.Auth.String() }},
	{name: "header_digest", JSON: "header_digest", Takeover: MayChange, setting: func(l *Login) any { return l.URL.HeaderDigest }},
	{name: "data_digest", JSON: "data_digest", Takeover: MayChange, setting: func(l *Login) any { return l.URL.DataDigest }},
	{name: "bind", JSON: "bind", Takeover: OnceFenced, setting: func(l *Login) any { return l.URL.Bind }},
	{name: "the CHAP credentials of --portal", JSON: "portal_chap", Takeover: MayChange, setting: func(l *Login) any { return l.PortalFingerprint() }},

	{
		Field: "Registration", Flag: "registration", TOML: "registration", JSON: "registration", Shared: true,
		Usage:   "how rdma-core lends memory to the target: `auto|window|per-io|standing`",
		Default: connect.RegistrationAuto, zeroIs: connect.RegistrationAuto, check: checkRegistration, Takeover: MayChange,
	},
	{
		Field: "PIOffload", Flag: "pi-offload", TOML: "pi_offload", JSON: "pi_offload", Shared: true,
		Usage: "let an mlx5 adapter do the PI work (has not run on hardware)", Takeover: MayChange,
	},
	{
		Field: "PinGuest", Flag: "pin-guest", TOML: "pin_guest", JSON: "pin_guest", check: checkPinGuest, Takeover: MayChange,
		Usage: "on rdma-core without PI, lock a virtual machine's memory to save a copy; with a balloon or virtio-mem, reads can return WRONG data",
	},
	{
		Field: "MaxTransfer", Flag: "max-transfer", TOML: "max_transfer", JSON: "max_transfer", Shared: true,
		Usage: "the most data in one command, from 4KiB to 512KiB",
		min:   size.Bytes(4 << 10), max: size.Bytes(512 << 10), // from the largest block to what is used anyway
		Takeover: MayChange, setting: func(l *Login) any { return int(l.MaxTransfer) },
	},
	{
		Field: "Portals", Flag: "portal", TOML: "portals", JSON: "portals",
		Usage: "a further `ADDR` of the target, or URL of the same volume; may be repeated",
		check: checkPortals, Takeover: OnceFenced, setting: func(l *Login) any { return strings.Join(l.Portals, " ") },
	},
	{
		Field: "PathPolicy", Flag: "path-policy", TOML: "path_policy", JSON: "path_policy",
		Usage:  "use one path at a time, or all the best ones: `failover|spread` (default failover)",
		zeroIs: connect.PathFailover, choices: []string{connect.PathFailover, connect.PathSpread}, Takeover: OnceFenced,
	},
	{
		Field: "Queues", Flag: "queues", TOML: "queues", JSON: "extra_queues", Usage: "spread the I/O over `N` sessions, to use more cores",
		Default: 1, min: 1, max: lun.MaxQueues, Takeover: OnceFenced, setting: func(l *Login) any { return cmp.Or(l.Queues, 1) - 1 },
	},
	{
		Field: "Depth", Flag: "depth", TOML: "depth", JSON: "depth",
		Usage:  fmt.Sprintf("at most `N` commands in flight on each queue (default %d)", connect.MaxDepth),
		zeroIs: connect.MaxDepth, min: 1, max: connect.MaxDepth, beyond: "--queues gives more commands in flight", Takeover: MayChange,
	},
	{
		Field: "Poll", Flag: "poll", TOML: "poll", JSON: "poll", Takeover: MayChange,
		Usage: "never sleep: spend a core for each queue, up to half of the cores, to cut the latency",
	},
	{
		Field: "RecoveryTimeout", Flag: "recovery-timeout", TOML: "recovery_timeout", JSON: "recovery_timeout_ns",
		Usage:   "how long I/O waits for a lost connection before it fails",
		Default: connect.DefaultRecoveryTimeout, min: time.Duration(0), beyond: "0 fails I/O at once", Takeover: MayChange,
	},
	{
		Field: "LoginTimeout", Flag: "login-timeout", TOML: "login_timeout", JSON: "login_timeout_ns",
		Usage: fmt.Sprintf("how long one login may take (default %v, and 15s to reconnect)", connect.OpenTimeout),
		min:   minTimer, max: MaxTimer, Takeover: MayChange,
	},
	{
		Field: "PingInterval", Flag: "ping-interval", TOML: "ping_interval", JSON: "ping_interval_ns",
		Usage: fmt.Sprintf("ping a target that was silent this long, or never with off (default %v)", connect.DefaultPing),
		Off:   connect.PingOff, zeroIs: connect.DefaultPing, min: minTimer, max: MaxTimer, Takeover: MayChange,
	},
	{
		Field: "PingTimeout", Flag: "ping-timeout", TOML: "ping_timeout", JSON: "ping_timeout_ns",
		Usage:  fmt.Sprintf("reconnect if a ping has no answer for this long (default %v)", connect.DefaultPing),
		zeroIs: connect.DefaultPing, min: minTimer, max: MaxTimer, Takeover: MayChange,
	},
	{
		Field: "LogFormat", Flag: "log-format", TOML: "log_format", Usage: "the form of the log's lines: `text|json`",
		Default: logging.Text, choices: []string{logging.Text, logging.JSON}, mayBeEmpty: true, same: always,
	},
	{
		Field: "CHAPFile", Flag: "chap-file", TOML: "chap_file", Shared: true, Usage: "read the CHAP user and secret from `FILE`",
		IsPath: true, same: always, // what it holds is compared
	},
	{Field: "Trace", Flag: "trace", Shared: true, Usage: "print each PDU on standard error, without secrets or data", same: always},
}
