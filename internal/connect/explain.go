package connect

import (
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/verbs"
)

// explain adds the exit code, and what the operator can do.
func explain(err error, o Options, timedOut bool) error {
	code, advice := exit.Login, ""
	refusal, refused := errors.AsType[*iscsi.LoginError](err)
	switch {
	case errors.Is(err, iscsi.ErrInitiatorProof):
		code, advice = exit.NotAllowed, "check the user and the secret"
		if o.URL.Auth == chap.SHA256 {
			advice += ", or try without the auth option, since tgt takes sha-256 for SHA-1"
		}
		if o.URL.TargetCHAP.IsSet() {
			advice += "; a target that has no secret of its own for mutual CHAP gives the same answer"
		}
	case errors.Is(err, iscsi.ErrTargetProof):
		code, advice = exit.NotAllowed, "check the target's user and secret at both ends, and that this is the right portal"
	case errors.Is(err, iscsi.ErrNoCHAPHash):
		code, advice = exit.NotAllowed, "check the target's CHAP settings, and any auth option in the URL"
	case refused:
		code, advice = explainRefusal(refusal.Status, o)
	case errors.Is(err, lun.ErrDifferentLUN):
		code = exit.FatalLogin
	case errors.Is(err, lun.ErrNoLUN):
		code, advice = exit.FatalLogin, "check the number at the end of the URL"
	case errors.Is(err, lun.ErrNoPI):
		code, advice = exit.FatalLogin, "--pi require refuses such a LUN, and --pi auto attaches it unprotected"
	case errors.Is(err, tcp.ErrDigestDeclined):
		code, advice = exit.FatalLogin, "turn it on at the target, or take it out of the URL"
	case errors.Is(err, errPlainISCSI):
		code, advice = exit.Transport, "use iscsi://, or turn on iSER for that portal; "+otherProvider[ProviderIWARP]
	case timedOut:
		code, advice = exit.Timeout, "check the address, any firewall and the target's log; "+otherProvider[o.Provider]
	case errors.Is(err, tcp.ErrUnreachable):
		code, advice = exit.Transport, "check the address and that the target is running"
	case errors.Is(err, tcp.ErrNotISCSI):
		code, advice = exit.Transport, "check the port, and that the portal has a target; "+otherProvider[ProviderTCP]
	case errors.Is(err, verbs.ErrUnreachable):
		code, advice = exit.Transport, "check the address and that the target is running; "+otherProvider[o.Provider]
	case errors.Is(err, verbs.ErrNotRDMA):
		code, advice = exit.Transport, "check that the port is an iSER portal, and not one for plain iSCSI over TCP; "+otherProvider[o.Provider]
	case errors.Is(err, verbs.ErrRejected), errors.Is(err, verbs.ErrNoDevice):
		code, advice = exit.Transport, otherProvider[o.Provider]
	case errors.As(err, new(*iscsi.LostError)):
		code, advice = exit.Transport, "check the target's log; some hang up like this on a wrong name, or when they need CHAP, "+
			"and all do when another host or container logs in with the same initiator name and ISID, which --isid mends"
	}
	if advice != "" {
		err = fmt.Errorf("%w; %s", err, advice)
	}
	return exit.With(code, err)
}

// otherProvider is what else to try after a provider could not connect.
var otherProvider = map[string]string{
	ProviderIWARP:    "this was the iwarp provider, and an InfiniBand or RoCE port needs --provider rdma-core",
	ProviderRDMACore: "this was the rdma-core provider, and --provider iwarp reaches an iWARP portal without a device",
	ProviderTCP:      "an iSER portal needs iser://",
}

func explainRefusal(status pdu.LoginStatus, o Options) (code exit.Code, advice string) {
	const classFinal = 2
	switch {
	case status == pdu.LoginAuthFailed && !o.URL.CHAP.IsSet():
		return exit.NotAllowed, fmt.Sprintf("if it needs CHAP, give a user and a secret with --chap-file, %s* or the URL; "+
			"otherwise check that it admits %s", EnvPrefix, o.InitiatorName)
	case status == pdu.LoginAuthFailed, status == pdu.LoginForbidden:
		return exit.NotAllowed, fmt.Sprintf("check that the target admits %s, or give another --initiator-name", o.InitiatorName)
	case status == pdu.LoginNotFound && o.URL.Target != "":
		// Some targets also say this to an initiator that is not on their list.
		return exit.FatalLogin, fmt.Sprintf("check that the portal has a target named %s, and that it admits %s", o.URL.Target, o.InitiatorName)
	case status.Class() == classFinal:
		return exit.FatalLogin, ""
	}
	return exit.Login, ""
}
