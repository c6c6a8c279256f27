//go:build guest && cgo

package rdmacore

import (
	"net"
	"os"
	"testing"

	"github.com/iserctl/iserctl/internal/verbstest"
)

func rxe() string { return net.JoinHostPort(os.Getenv("LAB_RXE"), "0") }
func siw() string { return net.JoinHostPort(os.Getenv("LAB_SIW"), "0") }

func TestGuestConformance(t *testing.T) {
	for _, tc := range []struct {
		name         string
		registration Registration
		addr         string
		lacks        verbstest.Options
	}{
		{"rxe-window", Auto, rxe(), verbstest.Options{NoBoundsCheck: true}},
		{"rxe-per-io", PerIO, rxe(), verbstest.Options{NoTags: true}},
		{"rxe-standing", Standing, rxe(), verbstest.Options{StandingKey: true}},
		{"siw-per-io", Auto, siw(), verbstest.Options{NoTags: true}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.lacks.NoFilled = true
			tc.lacks.Run(t, Provider{Registration: tc.registration}, tc.addr)
		})
	}
}
