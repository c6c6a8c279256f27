package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// outcome is how an attachment stands to the folder of saved attachments. Scripts rely on its values.
type outcome string

const (
	isNew     outcome = "new"
	wasSaved  outcome = "saved"
	unchanged outcome = "unchanged"
	conflicts outcome = "conflict"
	failed    outcome = "failed"
)

// compare finds the saved attachments that exist already, for each attachment that is new so far.
func (p *Plan) compare() {
	kept, broken := p.dir.List()
	for _, err := range broken {
		p.warnf("a saved attachment cannot be compared with these: %v", err)
	}
	for _, a := range p.attachments {
		if a.outcome != isNew {
			continue
		}
		want := a.saved.Options
		i := p.savedOf(a, kept)
		if i < 0 {
			continue
		}
		a.outcome, a.saved.Name = unchanged, kept[i].Name
		if names := a.differences(kept[i]); names != nil {
			a.outcome = conflicts
			p.Problems = append(p.Problems, exit.Errorf(exit.LoggedIn, "%s is saved already, and differs in %s; to import it, first remove %s",
				want.URL, strings.Join(names, ", "), p.dir.Path(a.saved.Name)))
		}
	}
}

// savedOf returns the index of the saved attachment that has a's LUN, or else a's volume, or -1.
func (p *Plan) savedOf(a *attachment, kept []saved.Attachment) int {
	key := a.saved.Options.URL.Key()
	if i := slices.IndexFunc(kept, func(r saved.Attachment) bool { return r.Options.URL.Key() == key }); i >= 0 {
		return i
	}
	if i := slices.IndexFunc(kept, a.sharesAPath); i >= 0 {
		return i
	}
	return slices.IndexFunc(kept, func(r saved.Attachment) bool {
		another := slices.ContainsFunc(p.attachments, func(b *attachment) bool { return b.sharesAPath(r) })
		return !another && a.namedAs(r.Options.Volume) && (doubt(a.info) == "" || samePlace(a.saved.Options.URL, r.Options.URL))
	})
}

func (a *attachment) sharesAPath(r saved.Attachment) bool {
	ours := keysOf(a.saved.Options)
	return slices.ContainsFunc(keysOf(r.Options), func(key string) bool { return slices.Contains(ours, key) })
}

// differences names what an import would change. It passes over what node records
// have no word for, and over the order of the portals, which depends on who answered.
func (a *attachment) differences(have saved.Attachment) []string {
	want := a.saved
	h, w := have.Options, want.Options
	portals := func(o option.Login) (list []string) {
		for _, u := range o.Paths() {
			list = append(list, u.Portal+" "+u.Bind)
		}
		return slices.Compact(slices.Sorted(slices.Values(list)))
	}
	// Whether each path of one has a target and a LUN number that the other has too.
	within := func(one, other option.Login) bool {
		return !slices.ContainsFunc(one.Paths(), func(u connect.URL) bool {
			return !slices.ContainsFunc(other.Paths(), func(v connect.URL) bool { return sameLUN(u, v) })
		})
	}
	var names []string
	compare := func(name string, same bool) {
		if !same && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	compare("the volume", h.Volume.Identity+h.Volume.Serial == "" || a.namedAs(h.Volume))
	compare("the URL", h.URL.Scheme == w.URL.Scheme && (within(h, w) || within(w, h)))
	compare("the portals", slices.Equal(portals(h), portals(w)))
	compare("--initiator-name", strings.EqualFold(h.InitiatorName, w.InitiatorName))
	// The other way round is what a move leaves behind: the node record was turned to manual.
	compare("startup", !have.Manual || want.Manual)
	// Only what an import decides is compared.
	o := h.Options
	o.ISID, o.Queues, o.Depth = w.ISID, w.Queues, w.Depth
	o.RecoveryTimeout, o.LoginTimeout, o.PingInterval, o.PingTimeout = w.RecoveryTimeout, w.LoginTimeout, w.PingInterval, w.PingTimeout
	kept := h.Paths()
	for _, path := range w.Paths() {
		i := max(slices.IndexFunc(kept, func(u connect.URL) bool { return u.PathKey() == path.PathKey() }), 0)
		for _, name := range settingsOf(h.Options, kept[i]).Differences(settingsOf(o, path)).Names() {
			compare(name, false)
		}
	}
	return names
}

// Pending returns how many attachments Save would write.
func (p *Plan) Pending() (n int) {
	for _, a := range p.attachments {
		if a.outcome == isNew {
			n++
		}
	}
	return n
}

// Save writes the attachments that are not saved yet, and returns how many. It adds its failures to p.Problems.
func (p *Plan) Save() (n int) {
	p.compare() // the operator may have taken long to answer
	index := p.dir.Index()
	for _, a := range p.attachments {
		if a.outcome != isNew {
			continue
		}
		var err error
		if a.saved.Name, err = index.Put(a.saved); err != nil {
			a.outcome = failed
			p.Problems = append(p.Problems, fmt.Errorf("%s: %w", a.saved.Options.URL, err))
			continue
		}
		a.outcome = wasSaved
		n++
	}
	return n
}

// bootCommands returns the commands that keep open-iscsi from logging in at boot to
// the targets that iserctl attaches then. One with a LUN that is not imported still needs it.
func (p *Plan) bootCommands() []string {
	commands := []string{}
	var needed []string
	for _, a := range p.attachments {
		for _, r := range slices.Concat(a.paths, a.spares) {
			command := r.ManualCommand()
			if r.partial || a.outcome == conflicts || a.outcome == failed {
				needed = append(needed, command)
			} else if r.AtBoot() && !slices.Contains(commands, command) {
				commands = append(commands, command)
			}
		}
	}
	return slices.DeleteFunc(commands, func(command string) bool { return slices.Contains(needed, command) })
}
