package doctor

import (
	"context"
	"slices"
	"strconv"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func (e *exam) attachments(context.Context) (findings []Finding) {
	if !e.listed {
		return skipped("the runtime folder cannot be used").only()
	}
	for _, a := range e.entries {
		findings = append(findings, e.ailments(a)...)
	}
	for _, r := range e.saved {
		if !r.Manual && !slices.ContainsFunc(e.entries, func(a attach.Entry) bool { return isOf(a, r) }) {
			findings = append(findings, warning("%s is saved to start by itself, and is not attached", r.Options.URL).
				fix("Attach it", e.iserctl("restore", r.Name)))
		}
	}
	if findings == nil {
		return ok("%s", count(len(e.entries), "attachment")).only()
	}
	return findings
}

func isOf(a attach.Entry, r saved.Attachment) bool {
	u, err := option.ParseURL(a.URL)
	return err == nil && u.Key() == r.Options.URL.Key()
}

func (e *exam) ailments(a attach.Entry) (findings []Finding) {
	pid, url, routes := strconv.Itoa(a.PID), a.URL, a.Routes()
	if routes != nil {
		url = routes[0].Shareable()
	}
	why := func(f Finding, url string) Finding {
		return f.fix("Find the cause, with the provider and the secrets of its login", e.iserctl("doctor", url))
	}
	switch a.State {
	case record.Dead:
		return e.revive(a, failed(exit.NoDaemon, "the process of %s is dead; its log is %s", a.Name(), a.Log)).only()
	case record.Stopped:
		return failed(exit.NoDaemon, "the process of %s is stopped, and I/O waits", a.Name()).fix("Let it go on", e.asUs("kill", "-CONT", pid)).only()
	case record.Unresponsive:
		return warning("the process of %s did not answer in time", a.Name()).fix("Wait longer for it", e.iserctl("stats", a.Name())).only()
	case record.Failed:
		return why(failed(exit.Transport, "%s has lost its target, and I/O fails", a.Name()), url).only()
	case record.Recovering:
		return why(warning("%s has lost its target, and I/O waits", a.Name()), url).only()
	}
	switch a.Frontend {
	case option.NBD:
		findings = e.deviceAilments(&a.Status)
	case option.Ublk:
		findings = e.ublkAilments(a.Device)
	}
	for i, p := range a.Paths {
		if i >= len(routes) || p.Error == "" {
			continue
		}
		f := warning("the path of %s through %s is %s: %s", a.Name(), p.Portal, p.State, p.Error)
		if p.State == lun.PathForeign.String() { // a login to it alone would find nothing wrong
			portal := routes[i]
			portal.Target = ""
			findings = append(findings, f.fix("Look for the volume among the URLs of that portal", e.iserctl("discover", portal.Shareable())))
		} else {
			findings = append(findings, why(f, routes[i].Shareable()))
		}
	}
	return findings
}

// revive adds the command that takes a dead process's disk over.
func (e *exam) revive(a attach.Entry, f Finding) Finding {
	if i := slices.IndexFunc(e.saved, func(r saved.Attachment) bool { return isOf(a, r) }); i >= 0 {
		return f.fix("Take the disk over", e.iserctl("restore", e.saved[i].Name))
	}
	if a.PIMode == "" { // its record is lost
		if a.Device == "" {
			return f.fix("Repeat its login, which the log names", e.asUs("tail", a.Log))
		}
		return f.fix("Unmount it, then remove it", e.iserctl("logout", a.Device))
	}
	u, _ := option.ParseURL(a.URL)
	was := a.Attached().Login(u)
	args := []string{"login", was.URL.Shareable()}
	for _, portal := range was.Portals {
		args = append(args, "--portal="+portal)
	}
	add := func(unusual bool, flag string) {
		if unusual {
			args = append(args, flag)
		}
	}
	add(!a.Frontend.IsDevice(), "--"+string(a.Frontend)+"="+a.Device)
	add(a.Frontend == option.Ublk, "--ublk")
	add(a.PIMode != connect.PIAuto, "--pi="+a.PIMode)
	add(was.PathPolicy != "", "--path-policy="+was.PathPolicy)
	add(a.AskedReadOnly, "--read-only")
	add(a.Provider != connect.ProviderTCP, "--provider="+a.Provider)
	add(a.InitiatorName != e.name.name || e.name.given, "--initiator-name="+a.InitiatorName)
	return f.fix("Take the disk over, adding any secrets and other options that its login had", e.iserctl(args...))
}
