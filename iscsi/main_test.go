package iscsi_test

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	names = iscsi.Config{
		InitiatorName: "iqn.2026-01.test:initiator",
		TargetName:    "iqn.2026-01.test:target",
		ISID:          [6]byte{0x80, 1, 2, 3, 4, 5},
	}
	errTestOver = errors.New("the test is over")
)

// scripted logs in and returns both ends, so that the test itself plays the target.
func scripted(t *testing.T, cfg iscsi.Config, window uint32) (*iscsi.Session, *iscsitest.Conn) {
	t.Helper()
	conns := make(chan *iscsitest.Conn, 1)
	s, err := iscsi.Login(t.Context(), &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		c.Window = window
		c.AcceptLogin()
		conns <- c
		<-c.Closed()
	}}, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close(errTestOver) })
	return s, <-conns
}

// submit sends n commands without data, and returns where they come back.
func submit(t *testing.T, s *iscsi.Session, n int) <-chan *iscsi.Task {
	t.Helper()
	done := make(chan *iscsi.Task, 2*n)
	for range n {
		if err := s.Submit(&iscsi.Task{CDB: scsi.TestUnitReady(), Done: func(t *iscsi.Task) { done <- t }}); err != nil {
			t.Fatal(err)
		}
	}
	s.Kick()
	return done
}
