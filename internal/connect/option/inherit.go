package option

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

// Login returns the options of a login that would repeat the attachment of the LUN at u, but for its secrets.
func (a Attached) Login(u connect.URL) Login {
	l := Defaults()
	l.RecoveryTimeout = 0                                                            // which a record leaves out
	read := func(key string, into any) { _ = json.Unmarshal(a.Settings[key], into) } // a missing one stays as it is
	for _, o := range Where(func(o *Option) bool { return o.JSON != "" && o.Field != "" && o.setting == nil }) {
		read(o.JSON, o.In(&l).Addr().Interface())
	}
	var extraQueues int
	read("extra_queues", &extraQueues)
	read("max_transfer", (*int64)(&l.MaxTransfer))
	read("header_digest", &u.HeaderDigest)
	read("data_digest", &u.DataDigest)
	read("bind", &u.Bind)
	for _, algorithm := range chap.Algorithms() {
		if algorithm.String() == a.Text("auth") {
			u.Auth = algorithm
		}
	}
	l.URL, l.Portals, l.Queues = u, strings.Fields(a.Text("portals")), 1+extraQueues
	l.PI, l.ReadOnly, l.Provider, l.InitiatorName = a.PI, a.ReadOnly, a.Provider, a.InitiatorName
	switch a.Frontend {
	case NBDSocket:
		l.Socket = a.Path
	case VhostSCSI:
		l.VhostSCSI = a.Path
	case VhostBlk:
		l.VhostBlk = a.Path
	case Ublk:
		l.Ublk = true
	}
	return l
}

// LacksSecrets reports whether the attachment logged in with credentials for which o has none.
func (a Attached) LacksSecrets(o *connect.Options) bool {
	return a.Text("chap") != "" && !o.URL.CHAP.IsSet() || a.Text("portal_chap") != "" && o.PortalSecrets == nil && o.CHAPFile == ""
}

// Reaches reports whether the option says how to reach a LUN, so that another session to it needs the same.
// The ISID is none of those: a login with the attachment's would end that one's session.
func (o *Option) Reaches() bool {
	return o.Shared && o.TOML != "" || slices.Contains([]string{"Portals", "LoginTimeout", "PingInterval", "PingTimeout"}, o.Field)
}

// rivals are sets of flags that decide one thing between them.
var rivals = [][]string{
	frontendFlags,
	{"provider", "registration", "pi-offload"},
}

// Inherit gives options, which is as for In, the URL of known, the secrets of its paths and its values for rows. It leaves
// alone the rows whose flag was given or has a rival that was.
func (rows Options) Inherit(options any, known Login, given func(flag string) bool) {
	if given("chap-file") { // the URL's would win
		known.URL.CHAP, known.URL.TargetCHAP = chap.Credentials{}, chap.Credentials{}
	}
	for _, o := range rows {
		outdone := slices.ContainsFunc(rivals, func(set []string) bool { return slices.Contains(set, o.Flag) && slices.ContainsFunc(set, given) })
		if !given(o.Flag) && !outdone {
			o.In(options).Set(o.In(&known))
		}
	}
	for _, o := range []Option{{Field: "URL"}, {Field: "PortalSecrets"}} {
		o.In(options).Set(o.In(&known))
	}
}
