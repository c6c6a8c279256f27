//go:build cgo

package rdmacore

import (
	"errors"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

func TestBindIsTheSourceOfTheRoute(t *testing.T) {
	useStandIn(t)
	const portal = "127.0.0.9:3260"
	for bind, want := range map[string]string{"127.0.0.2": "127.0.0.2:", "lo": "127.0.0.1:"} {
		end, err := Provider{Bind: bind}.Resolve(t.Context(), portal)
		must(t, err)
		if got := end.LocalAddr().String(); !strings.HasPrefix(got, want) {
			t.Errorf("bind %s: the source is %s", bind, got)
		}
		end.Reject()
	}
	if _, err := (Provider{Bind: "missing0"}).Resolve(t.Context(), portal); !errors.Is(err, sock.ErrBind) || !errors.Is(err, verbs.ErrUnreachable) {
		t.Errorf("a missing interface: %v", err)
	}
}
