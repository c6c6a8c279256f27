// Package portal reads the address of a portal, from a user or from a target.
package portal

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// DefaultPort is the port of iSCSI and iSER.
const DefaultPort = "3260"

// unknownTag is what iscsiadm prints for a portal that was not discovered.
const unknownTag = "-1"

// hostName fits DNS names and network interfaces.
var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,253}$`)

// Parse reads host[:port][,tpgt] and returns "host:port" in one spelling.
// The portal group tag comes with portals pasted from discovery, and is dropped.
// Errors quote nothing: in a mistyped URL the text may be a secret.
func Parse(text string) (string, error) {
	text, tag, tagged := strings.Cut(text, ",")
	if _, err := strconv.ParseUint(tag, 10, 16); tagged && err != nil && tag != unknownTag {
		return "", errors.New("the portal group tag after the comma must be a number from 0 to 65535, or -1, and nothing may follow it")
	}
	host, port, err := split(text)
	if err != nil {
		return "", err
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return "", errors.New("the port must be a number from 1 to 65535")
	}
	addr, err := netip.ParseAddr(host)
	switch {
	case host == "":
		return "", errors.New("the host is missing")
	case err == nil && (addr.Zone() == "" || hostName.MatchString(addr.Zone())):
		host = addr.Unmap().String()
	case hostName.MatchString(host) && !strings.HasPrefix(text, "["):
		host = strings.ToLower(host)
	default:
		return "", errors.New("the host is neither a name nor an IP address")
	}
	return net.JoinHostPort(host, strconv.FormatUint(number, 10)), nil
}

// Named is Parse for a TargetAddress that came from the portal from (RFC 7143,
// 13.8). A target cannot know which of our interfaces a link-local address is
// on, and some report the wildcard that they listen on; from supplies both.
func Named(text, from string) (string, error) {
	addr, err := Parse(text)
	if err != nil {
		return "", err
	}
	host, port, _ := net.SplitHostPort(addr)
	origin, _, _ := net.SplitHostPort(from)
	_, zone, _ := strings.Cut(origin, "%")
	switch ip, _ := netip.ParseAddr(host); {
	case ip.IsUnspecified():
		host = origin
	case ip.IsLinkLocalUnicast():
		host = ip.WithZone(zone).String()
	}
	return net.JoinHostPort(host, port), nil
}

func split(text string) (host, port string, err error) {
	if inside, ok := strings.CutPrefix(text, "["); ok {
		host, rest, closed := strings.Cut(inside, "]")
		if closed && rest == "" {
			return host, DefaultPort, nil
		}
		if port, ok := strings.CutPrefix(rest, ":"); ok {
			return host, port, nil
		}
		return "", "", errors.New("write an IPv6 portal as [2001:db8::1]:3260")
	}
	if strings.Count(text, ":") != 1 { // no port, or a bare IPv6 address
		return text, DefaultPort, nil
	}
	host, port, _ = strings.Cut(text, ":")
	return host, port, nil
}
