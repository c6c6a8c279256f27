package connect

import (
	"errors"
	"slices"

	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/verbs"
)

// explain gives a failed login its kind, and adds what the user can do.
func explain(err error, o Options, timedOut bool) error {
	refusal, refused := errors.AsType[*iscsi.LoginError](err)
	sense, refusedByLUN := errors.AsType[scsi.Sense](lastCause(err))
	switch {
	case errors.Is(err, iscsi.ErrInitiatorProof):
		advice := "check the user and the secret"
		if o.URL.Auth == chap.SHA256 {
			advice += ", or try without the auth option, since tgt takes sha-256 for SHA-1"
		}
		if o.URL.TargetCHAP.IsSet() {
			advice += "; a target that has no secret of its own for mutual CHAP gives the same answer"
		}
		return errorf(NotAllowed, "%w; %s", err, advice)
	case errors.Is(err, iscsi.ErrTargetProof):
		return errorf(NotAllowed, "%w; check the target's user and secret at both ends, and that this is the right portal", err)
	case errors.Is(err, iscsi.ErrNoCHAPHash):
		return errorf(NotAllowed, "%w; check the target's CHAP settings, and any auth option in the URL", err)
	case refused:
		return explainRefusal(err, refusal.Status, o)
	case errors.Is(err, lun.ErrDifferentLUN):
		return errorf(Refused, "%w", err)
	case errors.Is(err, lun.ErrNoLUN):
		return errorf(Refused, "%w; check the number at the end of the URL", err)
	case errors.Is(err, lun.ErrNoPI):
		return errorf(Refused, "%w; %s refuses such a LUN, and %s attaches it unprotected", err, RequiringPI, AutoPI)
	case errors.Is(err, lun.ErrPIRefused):
		return errorf(Refused, "%w; turn PI on for this portal at the target, or use %s to attach the LUN unprotected", err, WithoutPI)
	case errors.Is(err, tcp.ErrDigestDeclined):
		return errorf(Refused, "%w; turn it on at the target, or take it out of the URL", err)
	case errors.Is(err, errPlainISCSI):
		return orOtherProvider(Unreachable, err, "use iscsi://, or turn on iSER for that portal; ", ProviderIWARP)
	case timedOut && refusedByLUN:
		return errorf(kindOfRefusal(sense), "%w; the target answers, so check the LUN's state there", err)
	case timedOut:
		return orOtherProvider(TimedOut, err, "check the address, any firewall and the target's log; ", o.Provider)
	case errors.Is(err, sock.ErrBind):
		return errorf(Unreachable, `%w; "ip -brief address" lists what bind can name`, err)
	case errors.Is(err, tcp.ErrUnreachable):
		return errorf(Unreachable, "%w; check the address and that the target is running", err)
	case errors.Is(err, tcp.ErrNotISCSI):
		return orOtherProvider(Unreachable, err, "check the port, and that the portal has a target; ", ProviderTCP)
	case errors.Is(err, verbs.ErrUnreachable):
		return orOtherProvider(Unreachable, err, "check the address and that the target is running; ", o.Provider)
	case errors.Is(err, verbs.ErrNotRDMA):
		return orOtherProvider(Unreachable, err, "check that the port is an iSER portal, and not one for plain iSCSI over TCP; ", o.Provider)
	case errors.Is(err, verbs.ErrRejected), errors.Is(err, verbs.ErrNoDevice):
		return orOtherProvider(Unreachable, err, "", o.Provider)
	case errors.As(err, new(*iscsi.LostError)):
		return errorf(Unreachable, "%w; check the target's log; some hang up like this on a wrong name, or when they need CHAP, "+
			"and all do when another host or container logs in with the same initiator name and ISID, which %s mends", err, termISID)
	}
	return errorf(LoginFailed, "%w", err)
}

// lastCause returns the innermost error of the path that was tried last.
func lastCause(err error) error {
	for {
		next := errors.Unwrap(err)
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			all := joined.Unwrap()
			next = all[len(all)-1]
		}
		if next == nil {
			return err
		}
		err = next
	}
}

// kindOfRefusal is for a LUN that gave this answer until the time was up. Only one that said
// that it was about to be ready has timed out, and any other has failed.
func kindOfRefusal(sense scsi.Sense) Kind {
	const busyWithOperation, allocatingSpace, shortOfResources = 0x0407, 0x0414, 0x5503
	soon := []scsi.Code{scsi.CodeBecomingReady, scsi.CodeALUATransition, busyWithOperation, allocatingSpace, shortOfResources}
	if sense.Key == scsi.KeyUnitAttention || sense.Deferred || slices.Contains(soon, sense.Code) {
		return TimedOut
	}
	return LoginFailed
}

// orOtherProvider follows advice with what else to try after provider could not connect.
func orOtherProvider(kind Kind, err error, advice, provider string) error {
	switch provider {
	case ProviderIWARP:
		return errorf(kind, "%w; %sthis was the iwarp provider, and an InfiniBand or RoCE port needs %s rdma-core", err, advice, termProvider)
	case ProviderRDMACore:
		return errorf(kind, "%w; %sthis was the rdma-core provider, and %s iwarp reaches an iWARP portal without a device", err, advice, termProvider)
	}
	return errorf(kind, "%w; %san iSER portal needs iser://", err, advice)
}

func explainRefusal(err error, status pdu.LoginStatus, o Options) error {
	const classFinal = 2
	switch {
	case status == pdu.LoginAuthFailed && !o.URL.CHAP.IsSet():
		return errorf(NotAllowed, "%w; if it needs CHAP, give a user and a secret with %s or the URL; otherwise check that it admits %s",
			err, CHAPSource, o.InitiatorName)
	case status == pdu.LoginAuthFailed, status == pdu.LoginForbidden:
		return errorf(NotAllowed, "%w; check that the target admits %s, or give another %s", err, o.InitiatorName, termInitiatorName)
	case status == pdu.LoginNotFound && slices.ContainsFunc(o.Paths(), func(p URL) bool { return p.Target != o.URL.Target }):
		return errorf(Refused, "%w; check that each portal has the target that its URL names, and that it admits %s", err, o.InitiatorName)
	case status == pdu.LoginNotFound && o.URL.Target != "":
		// Some targets also say this to an initiator that is not on their list.
		return errorf(Refused, "%w; check that the portal has a target named %s, and that it admits %s", err, o.URL.Target, o.InitiatorName)
	case status == pdu.LoginOutOfResources:
		return errorf(LoginFailed, "%w; this usually means its connection limit, which iserctl's own target takes from --max-connections or max_connections", err)
	case status.Class() == classFinal:
		return errorf(Refused, "%w", err)
	}
	return errorf(LoginFailed, "%w", err)
}
