package harness

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
)

// A host is one initiator of a shared LUN.
type host struct {
	*Attachment
	url, name, key string
}

func newHost(t testing.TB, url, key string) *host {
	t.Helper()
	h := &host{url: url, name: "iqn.2026-12.test:host-" + key, key: key}
	h.Attachment = New(t).LoginSocket(url, "--initiator-name", h.name)
	return h
}

func (h *host) command(verb string, args ...string) []string {
	return append([]string{"reservation", verb, h.Device, "--key", h.key}, args...)
}

func (h *host) must(verb string, args ...string) {
	h.rig.t.Helper()
	h.rig.Must(h.command(verb, args...)...)
}

func (h *host) conflicts(words, verb string, args ...string) {
	h.rig.t.Helper()
	h.rig.Refused(28, words, h.command(verb, args...)...)
}

// sees checks the sorted keys and the reservation that "reservation show" gives.
func (h *host) sees(want string) {
	h.rig.t.Helper()
	var state struct {
		Keys        []string
		Reservation *struct{ Key, Type string }
	}
	h.rig.JSON(&state, "reservation", "show", h.Device)
	slices.Sort(state.Keys)
	if got := fmt.Sprint(state.Keys, " ", state.Reservation); got != want {
		h.rig.t.Fatalf("%s sees %s, want %s", h.name, got, want)
	}
}

func (h *host) may(read, write bool) {
	h.rig.t.Helper()
	disk := h.Open()
	defer disk.Close()
	_, readErr := disk.TryRead(0, 512)
	writeErr := disk.TryWrite(0, Random(1, 512))
	refused := func(err error) bool { return errors.Is(err, syscall.EIO) }
	if (readErr == nil) != read || (writeErr == nil) != write || refused(readErr) == read || refused(writeErr) == write {
		h.rig.t.Fatalf("%s: read: %v; write: %v; should they work: %v, %v", h.name, readErr, writeErr, read, write)
	}
}

// CheckReservations has two hosts contend for a LUN with every command, and leaves it free.
func CheckReservations(t testing.TB, url string) {
	t.Helper()
	a, b := newHost(t, url, "0xa1"), newHost(t, url, "0xfedcba9876543210")
	a.sees("[] <nil>")
	a.conflicts("key 0xa1 is not registered", "reserve")
	a.must("register")
	b.must("register")
	a.must("reserve")
	b.sees("[0xa1 0xfedcba9876543210] &{0xa1 write-exclusive}")
	a.may(true, true)
	b.may(true, false)
	b.AwaitLog(`msg="reservation`, "level=error")
	b.conflicts("write-exclusive, held by key 0xa1", "reserve")
	b.conflicts("only the holder", "release")
	b.conflicts("key 0x77 is not registered", "preempt", "--victim", "77")

	b.must("preempt", "--victim", "a1", "--type", "exclusive-access")
	a.sees("[0xfedcba9876543210] &{0xfedcba9876543210 exclusive-access}")
	a.may(false, false)
	a.conflicts("or has been preempted", "clear")
	b.may(true, true)
	b.must("release")
	a.may(true, true)
	b.rig.Must("reservation", "unregister", b.Device)
	a.sees("[] <nil>")

	a.must("register")
	b.must("register")
	b.must("reserve", "--type", "write-exclusive-registrants-only")
	a.may(true, true)
	a.must("clear")
	b.sees("[] <nil>")
}

// CheckReservationOutlivesItsSession checks that a host holds a LUN while it is away and when it is back,
// until another fences it.
func CheckReservationOutlivesItsSession(t testing.TB, url string) {
	t.Helper()
	a, b := newHost(t, url, "0xc3"), newHost(t, url, "0xd4")
	a.must("register")
	a.must("reserve")
	a.Logout()
	b.may(true, false)
	b.Logout() // it wrote nothing, so it has nothing to lose

	a.Attachment = a.rig.LoginSocket(url, "--initiator-name", a.name)
	a.sees("[0xc3] &{0xc3 write-exclusive}")
	a.may(true, true)

	b.Attachment = b.rig.LoginSocket(url, "--initiator-name", b.name)
	b.must("register")
	b.must("preempt", "--victim", a.key, "--abort")
	b.sees("[0xd4] &{0xd4 write-exclusive}")
	b.must("clear")
}
