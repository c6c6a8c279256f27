package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"regexp"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/tcp"
	"github.com/iserctl/iserctl/verbs"
)

// attempt is what the steps of a login have found.
type attempt struct {
	failedStep string
	provider   string
	addrs      []netip.Addr
	way        route
	wayFinding Finding
	rehearsal  connect.Rehearsal
	loginErr   error
	disk       *lun.Disk
	piErr      error // why disk was opened without PI
}

// connect makes the whole login: some targets take no other for a while after one that is left half done.
func (e *exam) connect(ctx context.Context) []Finding {
	if e.name.err != nil {
		e.failedStep = "initiator-name"
		return skipped("%s failed", e.failedStep).only()
	}
	var err error
	e.rehearsal, err = e.Rehearse(ctx)
	e.loginErr = option.Explain(err)
	if e.rehearsal.Transport == "" {
		return failure(e.loginErr).fix(e.mendConnection(e.loginErr)).only()
	}
	return ok("%s, %s", e.URL.Portal, e.rehearsal.Transport).only()
}

func (e *exam) mendConnection(err error) (advice, cmd string) {
	_, port, _ := net.SplitHostPort(e.URL.Portal)
	device := e.provider == connect.ProviderRDMACore
	switch {
	case e.rehearsal.PlainISCSI:
		u := e.URL
		u.Scheme = connect.SchemeTCP
		return "Use plain iSCSI", e.again("doctor", u, "--provider=")
	case errors.Is(err, verbs.ErrNoDevice) && e.ports != nil && e.rdmaFault.Fix != "":
		return e.mendRDMA()
	case e.wayFinding.Fix != "":
		return e.wayFinding.Advice, e.wayFinding.Fix
	case errors.Is(err, verbs.ErrNoDevice):
		return e.mendRDMA()
	case exit.CodeOf(err) == exit.Timeout:
		return "Start the target, or open port " + port + " in the firewall. This shows whether the host answers at all",
			shell.Command("ping", "-c", "3", e.way.to.String())
	case device && exit.CodeOf(err) != exit.Transport && e.memlockIsLow():
		return e.raiseMemlock()
	case device:
		return "On the target, turn on iSER for the portal, until this shows a LISTEN on port " + port, "rdma resource show cm_id"
	}
	return "On the target, start it or mend the port. This shows what listens there", "sudo ss -ltnp sport = :" + port
}

func (e *exam) login(context.Context) []Finding {
	r := e.rehearsal
	switch {
	case e.loginErr != nil:
		return failure(e.loginErr).fix(e.mendLogin(e.loginErr)).only()
	case e.URL.Target == "":
		return ok("as %s, for discovery; the portal lists %s", e.InitiatorName, count(len(r.Targets), "target")).only()
	case r.Keys.Get("AuthMethod") == "CHAP" && e.URL.TargetCHAP.IsSet():
		return ok("as %s, with mutual CHAP", e.InitiatorName).only()
	case r.Keys.Get("AuthMethod") == "CHAP":
		return ok("as %s, with CHAP", e.InitiatorName).only()
	case e.URL.CHAP.IsSet():
		return warning("as %s, but the target did not ask for the CHAP secret", e.InitiatorName).only()
	}
	return ok("as %s, without CHAP", e.InitiatorName).only()
}

func (e *exam) mendLogin(err error) (advice, cmd string) {
	u, secrets, flag := e.URL, e.CHAPFile, "--chap-file"
	if u.Target == "" && (e.SessionCHAPFile != "" || e.NoSessionAuth) {
		secrets, flag = e.SessionCHAPFile, "--discovery-chap-file"
	}
	var status pdu.LoginStatus
	if refusal, ok := errors.AsType[*iscsi.LoginError](err); ok {
		status = refusal.Status
	}
	badSecret := errors.Is(err, iscsi.ErrInitiatorProof) || errors.Is(err, iscsi.ErrTargetProof)
	switch {
	case errors.Is(err, tcp.ErrNotISCSI):
		u.Scheme, u.HeaderDigest, u.DataDigest = connect.SchemeISER, false, false
		return "Try iSER", e.again("doctor", u)
	case errors.Is(err, tcp.ErrDigestDeclined):
		u.HeaderDigest, u.DataDigest = false, false
		return "Leave the digests to the target", e.again("doctor", u)
	case errors.Is(err, iscsi.ErrNoCHAPHash) && u.Auth != 0:
		u.Auth = 0
		return "Leave the algorithm to the target", e.again("doctor", u)
	case badSecret && secrets != "" && (flag != "--chap-file" || !e.secretInURL):
		return "Give it the users and secrets that the target has", e.edit(secrets)
	case badSecret, status == pdu.LoginAuthFailed && secrets == "" && (!u.CHAP.IsSet() || e.NoSessionAuth):
		return `Put the lines "user = USER" and "secret = SECRET" into a FILE, as the target has them, then`,
			e.again("doctor", u, flag+"=FILE", "--no-discovery-auth=")
	case status == pdu.LoginNotFound && u.Target != "":
		return e.listDisks()
	case exit.CodeOf(err) == exit.NotAllowed:
		return e.admit(u.Target)
	}
	return e.targetLog()
}

func (e *exam) listDisks() (advice, cmd string) {
	u := e.URL
	u.Target = ""
	return "List the URLs that the portal has for this initiator", e.again("discover", u, "--pi=")
}

func (e *exam) targetLog() (advice, cmd string) {
	return "On the target, read the reason in its log", "sudo journalctl --since=-5min"
}

// iscsiWord stays one word in targetcli, which splits its arguments again.
var iscsiWord = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.:_-]*$`)

func (e *exam) admit(target string) (advice, cmd string) {
	initiator := e.InitiatorName
	if !iscsiWord.MatchString(target) {
		target = "TARGET"
	}
	if !iscsiWord.MatchString(initiator) {
		initiator = "INITIATOR"
	}
	return "On the target, let this initiator in. With LIO",
		shell.Command("sudo", "targetcli", "/iscsi/"+target+"/tpg1/acls", "create", initiator)
}
