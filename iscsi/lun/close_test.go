package lun_test

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestCloseDrainsAndFlushes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, notYet)
		pending := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
		must(t, d.Close(t.Context()))
		must(t, <-pending)
		if ops := opcodes(dev.commands()); !bytes.Equal(ops, []byte{0x8a, 0x8a, 0x35}) {
			t.Errorf("sent % x", ops)
		}
		if err := d.flush(); !errors.Is(err, block.ErrShutdown) {
			t.Errorf("flush after Close: %v", err)
		}
	})
}

func TestCloseGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, unanswered)
		pending := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := d.Close(ctx); !errors.Is(err, context.DeadlineExceeded) || <-pending == nil {
			t.Errorf("Close() = %v", err)
		}
	})
}

func TestListenerMayCloseTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		cfg := config(&iscsitest.Portal{Serve: dev.serve})
		var d disk
		closed := make(chan error)
		cfg.Events = func(lun.Event) { closed <- d.Close(t.Context()) }
		var err error
		d.Disk, err = lun.Open(t.Context(), cfg)
		must(t, err)
		dev.script(0x88, badField)
		_, _ = d.read(0, 512)
		must(t, <-closed)
		if _, err := d.Borrow(t.Context(), 512); !errors.Is(err, block.ErrShutdown) {
			t.Errorf("Borrow() after Close: %v", err)
		}
	})
}

func TestCloseDuringALoginKeepsWhyThePathIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		f.ports[0].set(func() { dev.set(func() { dev.luns = []uint16{1} }) })
		time.Sleep(time.Second)
		dev.script(0xa0, unanswered)
		time.Sleep(time.Second)
		must(t, d.Close(t.Context()))
		if err := d.Paths()[0].Err; !errors.Is(err, lun.ErrNoLUN) {
			t.Errorf("the path is down because %v", err)
		}
	})
}
