package targetcmd

import (
	"net"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
)

func TestLoopbackNeedsNoPermission(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:0": "127.0.0.1:0", "127.0.0.2": "127.0.0.2:3260", "[::1]:860": "[::1]:860", "[::1]": "[::1]:3260", "::1": "[::1]:3260",
	} {
		if got, err := listenAddress("--listen", text, false); got != want || err != nil {
			t.Errorf("listenAddress(%q) = %q, %v; want %s", text, got, err, want)
		}
	}
}

func TestOtherAddressesNeedNoAuth(t *testing.T) {
	for _, text := range []string{":3260", "0.0.0.0:0", "[::]:0", "192.0.2.7", "[2001:db8::1]:3260"} {
		_, refused := listenAddress("--listen", text, false)
		if _, err := listenAddress("--listen", text, true); exit.CodeOf(refused) != exit.BadArgument || err != nil {
			t.Errorf("%s: %v without --no-auth, %v with it", text, refused, err)
		}
	}
}

func TestEmptyAddressIsNotTheWildcard(t *testing.T) {
	if got, err := listenAddress("--listen", "", true); exit.CodeOf(err) != exit.BadArgument {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestURLOfAWildcardListenerIsUsable(t *testing.T) {
	if got := reachable(&net.TCPAddr{IP: net.IPv6unspecified, Port: 860}); got != "127.0.0.1:860" {
		t.Errorf("got %s", got)
	}
}
