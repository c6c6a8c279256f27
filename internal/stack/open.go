// Package stack goes from a URL to an open LUN: it parses the URL, chooses the
// names and the provider, and joins the layers. Its errors carry exit codes.
package stack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/verbs"
)

// OpenTimeout bounds connecting, logging in and probing the LUN together.
const OpenTimeout = 10 * time.Second

var errTimedOut = fmt.Errorf("timed out after %v", OpenTimeout)

// Open logs in and opens the LUN. ctx bounds only the opening.
func Open(ctx context.Context, o Options, isid [6]byte, events func(lun.Event)) (*lun.Disk, error) {
	provider, err := Provider(o.Provider)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, OpenTimeout, errTimedOut)
	defer cancel()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:    []iscsi.Dialer{diagnosingDialer{iser.Dialer{Provider: provider, Addr: o.URL.Portal}, o.InitiatorName}},
		Session:  iscsi.Config{InitiatorName: o.InitiatorName, TargetName: o.URL.Target, ISID: isid},
		LUN:      o.URL.LUN,
		PI:       piModes[o.PI],
		ReadOnly: o.ReadOnly,
		Events:   events,
	})
	if err != nil {
		return nil, explain(err, o, errors.Is(ctx.Err(), context.DeadlineExceeded))
	}
	if serial := disk.Info().Serial; o.URL.Serial != "" && serial != o.URL.Serial {
		_ = disk.Close(ctx) // nothing was written
		return nil, exit.Errorf(exit.FatalLogin, "the LUN's serial number is %q, but force_usn asks for %q", serial, o.URL.Serial)
	}
	return disk, nil
}

// explain adds the exit code, and what the operator can do.
func explain(err error, o Options, timedOut bool) error {
	code, advice := exit.Login, ""
	refusal, refused := errors.AsType[*iscsi.LoginError](err)
	switch {
	case refused:
		code, advice = explainRefusal(refusal.Status, o)
	case errors.Is(err, lun.ErrNoLUN):
		code, advice = exit.FatalLogin, "check the number at the end of the URL"
	case errors.Is(err, lun.ErrNoPI):
		code, advice = exit.FatalLogin, "--pi require refuses such a LUN, and --pi auto attaches it unprotected"
	case errors.Is(err, errPlainISCSI):
		code, advice = exit.Transport, "turn on iSER for that portal; the iwarp provider needs it on an iWARP device"
	case timedOut:
		code, advice = exit.Timeout, "check the address, any firewall and the target's log"
		if !errors.Is(err, errTimedOut) {
			err = fmt.Errorf("%w: %w", errTimedOut, err)
		}
	case errors.Is(err, verbs.ErrUnreachable):
		code, advice = exit.Transport, "check the address and that the target is running; the iwarp provider cannot reach InfiniBand or RoCE ports"
	case errors.Is(err, verbs.ErrNotRDMA):
		code, advice = exit.Transport, "check that the port is an iSER portal, and not one for plain iSCSI over TCP"
	case errors.Is(err, verbs.ErrRejected), errors.Is(err, verbs.ErrNoDevice):
		code = exit.Transport
	}
	if advice != "" {
		err = fmt.Errorf("%w; %s", err, advice)
	}
	return exit.With(code, err)
}

func explainRefusal(status pdu.LoginStatus, o Options) (code exit.Code, advice string) {
	const classFinal = 2
	switch {
	case status == pdu.LoginAuthFailed, status == pdu.LoginForbidden:
		return exit.NotAllowed, fmt.Sprintf("check that the target lets %s in without CHAP, or give another --initiator-name", o.InitiatorName)
	case status == pdu.LoginNotFound:
		// Some targets also say this to an initiator that is not on their list.
		return exit.FatalLogin, fmt.Sprintf("check that the portal has a target named %s, and that it admits %s", o.URL.Target, o.InitiatorName)
	case status.Class() == classFinal:
		return exit.FatalLogin, ""
	}
	return exit.Login, ""
}
