package uring

import (
	"testing"
	"unsafe"
)

// The ring itself runs in the guest, under package ublk: a host may forbid io_uring.
func TestStructsHaveTheLayoutOfTheHeader(t *testing.T) {
	var e Entry
	var p setupParams
	got := [...]uintptr{
		unsafe.Sizeof(e), unsafe.Offsetof(e.UserData), unsafe.Offsetof(e.Tail), unsafe.Sizeof(Completion{}),
		unsafe.Sizeof(p), unsafe.Offsetof(p.sq), unsafe.Offsetof(p.cq),
	}
	if want := [...]uintptr{128, 32, 48, 16, 120, 40, 80}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
