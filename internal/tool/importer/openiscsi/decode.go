package openiscsi

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/portal"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// forEver stands in for a recovery without a time limit.
const forEver = 365 * 24 * time.Hour

// decode turns the content of a file into a Node.
func decode(path string, content []byte) (Node, error) {
	r, err := parse(path, content)
	if err != nil {
		return Node{}, err
	}
	n := Node{Path: path, Options: connect.Options{Provider: connect.ProviderAuto, PI: connect.PIAuto}}
	for _, read := range []func(*record){n.readNames, n.readPortal, n.readTransport, n.readStartup, n.readCHAP, n.readTuning} {
		read(r)
	}
	if r.err != nil {
		return Node{}, cmp.Or(r.malformed, r.err) // that line may be what is missing
	}
	for key, s := range r.settings {
		if reason, known := lossOf(key, s.value); !known {
			r.remarkOn(key, "is an unknown key, and is left out")
		} else if reason != "" {
			r.remarkOn(key, "= %.80s does not carry over: %s", s.value, reason)
		}
	}
	slices.SortStableFunc(r.remarks, func(a, b remark) int { return a.line - b.line })
	for _, remark := range r.remarks {
		n.Remarks = append(n.Remarks, remark.text)
	}
	return n, nil
}

func (n *Node) readNames(r *record) {
	o := &n.Options
	o.URL.Target, o.InitiatorName = r.text(keyName), r.text(keyInitiator)
	if o.URL.Target == "" {
		r.refuse(keyName, "is missing, so this is no node record")
	} else if err := connect.CheckName(o.URL.Target); err != nil {
		r.refuse(keyName, "%w", err)
	}
	if err := connect.CheckName(o.InitiatorName); o.InitiatorName != "" && err != nil {
		r.refuse(keyInitiator, "%w", err)
	}
}

func (n *Node) readPortal(r *record) {
	const lastPort = 1<<16 - 1
	host, port := strings.Trim(r.text(keyAddress), "[]"), r.number(keyPort, 3260)
	if port < 1 || port > lastPort {
		r.refuse(keyPort, "must be from 1 to %d", lastPort)
	}
	n.portal = net.JoinHostPort(host, strconv.Itoa(port))
	ip, _ := netip.ParseAddr(host)
	bind := bindOf(r, ip)
	if _, notIP := netip.ParseAddr(bind); notIP != nil && ip.Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "" {
		host, bind = ip.WithZone(bind).String(), ""
	}
	n.Options.URL.Bind = bind
	var err error
	if n.Options.URL.Portal, err = portal.Parse(net.JoinHostPort(host, strconv.Itoa(port))); err != nil {
		r.refuse(keyAddress, "must be an IP address or a host's name, without a port")
	}
}

func (n *Node) readTransport(r *record) {
	u, key := &n.Options.URL, keyTransport
	if r.text(key) == "" {
		key = keyOldTransport
	}
	u.Scheme = connect.SchemeTCP
	switch transport := r.choice(key, "tcp", "iser", "be2iscsi", "bnx2i", "cxgb3i", "cxgb4i", "qedi", "qla4xxx", "ocs"); transport {
	case "iser":
		u.Scheme = connect.SchemeISER
	case "", "tcp":
		if n.Binds = true; transport == "" && r.text(key) != "" {
			r.refuse(key, "takes only tcp, iser or the name of an offload driver")
		}
	default:
		r.remarkOn(key, "= %s does not carry over: iserctl uses the host's own TCP, and no offload card", transport)
	}
	digest := func(key string) (demanded, isWish bool) {
		// Where None comes first the choice is the target's, which is what a URL without the option says.
		list := r.list(key, "CRC32C", "None")
		if cmp.Or(list...) != "CRC32C" {
			return false, false
		}
		if u.Scheme == connect.SchemeISER {
			r.remarkOn(key, "does not carry over: iSER has no digests, since RDMA has a CRC of its own")
			return false, false
		}
		return true, r.text(key) != "CRC32C" // open-iscsi insists only on that spelling
	}
	u.HeaderDigest, n.headerIsWish = digest(keyHeaderDigest)
	u.DataDigest, n.dataIsWish = digest(keyDataDigest)
}

func (n *Node) readStartup(r *record) {
	for _, key := range []string{keyStartup, keyConnStartup} {
		switch r.choice(key, "manual", "automatic", "onboot") {
		case "onboot":
			r.remarkOn(key, "= onboot becomes automatic: iserctl does not run in the initramfs, so leave a root disk to open-iscsi")
			fallthrough
		case "automatic":
			n.bootKeys = append(n.bootKeys, key)
		}
	}
}

var algorithms = map[string]chap.Algorithm{"MD5": 0, "SHA1": chap.SHA1, "SHA256": chap.SHA256, "SHA3-256": chap.SHA3} // 0 tries MD5 first

// readCHAP passes over authmethod, because open-iscsi uses any secrets that it has.
func (n *Node) readCHAP(r *record) {
	u := &n.Options.URL
	u.CHAP, u.TargetCHAP = credentials(r, keyUser, keySecret), credentials(r, keyTargetUser, keyTargetSecret)
	switch ours, theirs := u.CHAP, u.TargetCHAP; {
	case theirs.IsSet() && !ours.Secret.IsSet():
		r.refuse(keyTargetUser, "is for mutual CHAP, which needs %s and %s too", keyUser, keySecret)
	case ours.User != "" && !ours.Secret.IsSet():
		r.remarkOn(keyUser, "is left out: without %s there is no CHAP, as in open-iscsi", keySecret)
		u.CHAP = chap.Credentials{}
	case !ours.IsSet():
	case ours.User == "" && !theirs.IsSet(): // it got in only where the target asked for no CHAP
		r.remarkOn(keySecret, "is left out, since %s is not set", keyUser)
		u.CHAP = chap.Credentials{}
	case ours.User == "":
		r.refuse(keySecret, "is set, but %s is not", keyUser)
	case theirs.User != "" && !theirs.Secret.IsSet():
		r.refuse(keyTargetUser, "is set, but %s is not", keyTargetSecret)
	case theirs.User == "" && theirs.Secret.IsSet():
		r.refuse(keyTargetSecret, "is set, but %s is not", keyTargetUser)
	case u.CHAP.SameSecret(u.TargetCHAP):
		r.refuse(keyTargetSecret, "is refused: %w", chap.ErrSameSecret)
	}
	for i, name := range r.list(keyAlgorithms, "MD5", "SHA1", "SHA256", "SHA3-256") {
		switch {
		case !u.CHAP.IsSet():
		case i == 0:
			u.Auth = algorithms[name]
		default:
			n.laterAlgorithms = append(n.laterAlgorithms, algorithms[name])
		}
	}
}

func credentials(r *record, userKey, secretKey string) chap.Credentials {
	user, secret := r.text(userKey), r.text(secretKey)
	c := chap.Credentials{User: user, Secret: chap.NewSecret(secret)}
	switch err := c.Check(); {
	case secret == chap.Mask:
		r.refuse(secretKey, "is masked; import the record's own file, or give iscsiadm --show")
	case user != "" && secret != "" && err != nil:
		r.refuse(userKey, "is refused: %w", err)
	}
	for _, key := range []string{userKey, secretKey} {
		if value := r.text(key); strings.Contains(value, " #") || strings.Contains(value, "\t#") || quoted.MatchString(value) {
			r.remarkOn(key, "seems to have quotes or a comment, which are taken as part of it, as open-iscsi does")
		}
	}
	return c
}

// readTuning leaves what a record does not set to iserctl's defaults.
func (n *Node) readTuning(r *record) {
	upTo := func(key string, most int) int {
		switch value := r.number(key, 0); {
		case value > most:
			r.remarkOn(key, "= %d becomes %d, which is the most", value, most)
			return most
		case value > 0:
			return value
		case r.text(key) != "":
			r.remarkOn(key, "= %d does not carry over: it cannot be turned off, so the default applies", value)
		}
		return 0
	}
	timer := func(key string) time.Duration {
		return time.Duration(upTo(key, int(option.MaxTimer.Seconds()))) * time.Second
	}
	o := &n.Options
	o.Queues, o.Depth = upTo(keySessions, lun.MaxQueues), upTo(keyDepth, connect.MaxDepth)
	off := func(key string) bool {
		digits := leadingNumber.FindString(r.text(key))
		return digits != "" && (digits[0] == '-' || strings.Trim(digits, "+0") == "")
	}
	o.LoginTimeout = timer(keyLoginTimeout)
	// open-iscsi stops pinging only if both are 0, and puts its default in the place of a lone 0.
	switch {
	case !off(keyPingInterval):
		o.PingInterval, o.PingTimeout = timer(keyPingInterval), timer(keyPingTimeout)
	case off(keyPingTimeout):
		o.PingInterval = connect.PingOff
	default:
		if o.PingInterval, o.PingTimeout = connect.PingOff, timer(keyPingTimeout); o.PingTimeout > 0 {
			r.remarkOn(keyPingInterval, "= %s turns pings off, although open-iscsi goes on pinging unless noop_out_timeout is 0 too", r.text(keyPingInterval))
		}
	}
	o.RecoveryTimeout = time.Duration(r.number(keyRecovery, int(connect.DefaultRecoveryTimeout.Seconds()))) * time.Second
	if o.RecoveryTimeout < 0 {
		o.RecoveryTimeout = forEver
		r.remarkOn(keyRecovery, "= %s, which is for ever, becomes a year", r.text(keyRecovery))
	}
}
