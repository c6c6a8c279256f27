//go:build guest

package main

import (
	"os"
	"testing"
)

func TestGuestScripts(t *testing.T) {
	if os.Getenv("LAB") == "" {
		t.Fatal(`these scripts attach kernel devices, and this is not the guest; run "make test-guest"`)
	}
	runScripts(t, "testdata/guest")
}
