package connect

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/portal"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

// URLForm is the shape of a URL, for messages.
const URLForm = "iser://[user%secret@]host[:port]/iqn/lun"

// DefaultPort is the port of a URL that names none.
const DefaultPort = portal.DefaultPort

// The schemes of a URL.
const (
	SchemeISER = "iser"
	SchemeTCP  = "iscsi"
)

// URL names a LUN, or with an empty Target just a portal.
// It takes the spellings of libiscsi, which net/url rejects.
type URL struct {
	Scheme string
	Portal string // host:port
	Target string // as typed, after percent-decoding
	LUN    int

	CHAP, TargetCHAP chap.Credentials
	Auth             chap.Algorithm // if one was asked for
	HeaderDigest     bool
	DataDigest       bool
	Serial           string // if set, no LUN with another serial number will do
	Bind             string // the local address or interface, if one was asked for
}

// IsURL reports whether text is meant as a URL rather than a path.
func IsURL(text string) bool { return strings.Contains(text, "://") }

// ParseURL reads a URL. Its errors quote no part of text, because there is no
// telling where the secret is in a malformed one.
func ParseURL(text string) (URL, error) { return parseURL(text, "") }

// ParseTargetURL is ParseURL for all of a target's LUNs, so the number may be left out.
func ParseTargetURL(text string) (URL, error) { return parseURL(text, "0") }

func parseURL(text, defaultLUN string) (URL, error) {
	var u URL
	if err := u.parse(strings.TrimSpace(text), defaultLUN); err != nil {
		return URL{}, badURL(err)
	}
	return u, nil
}

func badURL(reason error) error {
	return errorf(BadInput, "bad URL: %w; the form is %s", reason, URLForm)
}

func (u *URL) parse(text, defaultLUN string) error {
	scheme, rest, ok := strings.Cut(text, "://")
	if u.Scheme = strings.ToLower(scheme); !ok || (u.Scheme != SchemeISER && u.Scheme != SchemeTCP) {
		return errors.New("it must begin with iser:// or iscsi://")
	}
	rest, query, _ := strings.Cut(rest, "?")
	credentials, after, ok := strings.Cut(rest, "@")
	if ok {
		u.CHAP, rest = parseCredentials(credentials), after
	}
	namesALUN := strings.Count(rest, "/") >= 2 || defaultLUN != "" && strings.Contains(rest, "/")
	if strings.Contains(rest, "@") || (!ok && strings.Contains(query, "@") && !namesALUN) {
		return errorf(BadInput, "a secret that holds @ or ? must come from %s", SecretSource)
	}
	address, path, _ := strings.Cut(rest, "/")
	var err error
	if u.Portal, err = portal.Parse(address); err != nil {
		return err
	}
	if path != "" {
		if err := u.parsePath(path, defaultLUN); err != nil {
			return err
		}
	}
	if err := u.parseOptions(query); err != nil {
		return err
	}
	if to, err := netip.ParseAddrPort(u.Portal); err == nil {
		return sock.CheckFamily(u.Bind, to.Addr())
	}
	return nil
}

func (u *URL) parsePath(path, defaultLUN string) error {
	name, lun, _ := strings.Cut(path, "/")
	if lun = cmp.Or(lun, defaultLUN); lun == "" {
		return errors.New("the target name and the LUN are both needed")
	}
	number, err := strconv.ParseUint(lun, 10, 16)
	if err != nil {
		return errors.New("the LUN must be a decimal number from 0 to 65535")
	}
	u.LUN = int(number)
	if u.Target, err = url.PathUnescape(name); err != nil {
		return errors.New("a % in the target name must be followed by two hex digits")
	}
	if err := CheckName(u.Target); err != nil {
		return fmt.Errorf("the target name %w", err)
	}
	return nil
}

func (u *URL) parseOptions(query string) error {
	var seen []string
	for option := range strings.SplitSeq(query, "&") {
		if option == "" {
			continue
		}
		key, value, _ := strings.Cut(option, "=")
		if slices.Contains(seen, key) { // only known keys get into seen
			return fmt.Errorf("the option %s is given twice", key)
		}
		seen = append(seen, key)
		if err := u.setOption(key, value); err != nil {
			return fmt.Errorf("option %d after the ?: %w", len(seen), err)
		}
	}
	return nil
}

func (u *URL) setOption(key, value string) error {
	var choices []string
	switch key {
	case "iser":
		if u.Scheme = SchemeISER; value != "" {
			return errors.New("iser takes no value")
		}
		return nil
	case "target_user":
		u.TargetCHAP.User = value
	case "target_password":
		u.TargetCHAP.Secret = chap.NewSecret(value)
	case "bind":
		var err error
		u.Bind, err = sock.ParseBind(value)
		return err
	case "force_usn":
		u.Serial = value
	case "auth":
		for _, a := range slices.Backward(chap.Algorithms()) {
			if choices = append(choices, a.String()); a.String() == value {
				u.Auth = a
			}
		}
	case "header_digest":
		u.HeaderDigest, choices = value != "none", []string{"crc32c", "none"}
	case "data_digest":
		u.DataDigest, choices = value != "none", []string{"crc32c", "none"}
	default:
		return errors.New("it is none of iser, bind, target_user, target_password, auth, header_digest, data_digest and force_usn")
	}
	switch {
	case choices != nil && !slices.Contains(choices, value):
		return fmt.Errorf("%s must be one of %s", key, strings.Join(choices, ", "))
	case value == "":
		return fmt.Errorf("%s needs a value", key)
	}
	return nil
}

// String returns the canonical form: with the port, without credentials and
// options, and in printable ASCII.
func (u URL) String() string {
	if u.Target == "" {
		return u.Scheme + "://" + u.Portal
	}
	name := strings.NewReplacer("%3A", ":", "+", "%20").Replace(url.QueryEscape(u.Target))
	return fmt.Sprintf("%s://%s/%s/%d", u.Scheme, u.Portal, name, u.LUN)
}

// Shareable is String with the options that a login needs and that are no secret.
func (u URL) Shareable() string { return withOptions(u.String(), u.optionsBeyond(URL{})) }

// optionsBeyond returns those of Shareable's options that u would not inherit from first.
func (u URL) optionsBeyond(first URL) (options []string) {
	if u.Auth != first.Auth && u.Auth != 0 {
		options = append(options, "auth="+u.Auth.String())
	}
	digests := map[bool]string{true: "crc32c", false: "none"}
	if u.HeaderDigest != first.HeaderDigest {
		options = append(options, "header_digest="+digests[u.HeaderDigest])
	}
	if u.DataDigest != first.DataDigest {
		options = append(options, "data_digest="+digests[u.DataDigest])
	}
	if u.Bind != "" {
		options = append(options, "bind="+u.Bind)
	}
	return options
}

func withOptions(text string, options []string) string {
	return strings.TrimSuffix(text+"?"+strings.Join(options, "&"), "?")
}

// Key is the same for all spellings of one portal's LUN, whatever their options.
func (u URL) Key() string {
	u.Target = strings.ToLower(u.Target)
	return u.String()
}
