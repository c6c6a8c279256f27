package boot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Disk is a LUN that is attached, saved or both.
type Disk struct {
	// Attached is nil if the LUN is only saved. Its process may be dead.
	Attached *attach.Entry

	site  Site
	named []saved.Attachment // if the name was theirs
}

// Find returns the disk that has name as its device, a link to that, its socket, its URL or its
// saved name. What is attached comes first. If there is none, the error has the code NoSession and says that it is not attached.
// A device may go by its bare name, as lsblk shows it, if no other disk and no file has that.
func (s Site) Find(ctx context.Context, name string) (Disk, error) {
	d, err := s.find(ctx, name)
	if exit.CodeOf(err) != exit.NoSession || !bareDevice.MatchString(name) {
		return d, err
	}
	if _, missing := os.Lstat(name); missing == nil {
		return d, err
	}
	return s.find(ctx, "/dev/"+name)
}

var bareDevice = regexp.MustCompile(`^(nbd|ublkb)\d+$`)

func (s Site) find(ctx context.Context, name string) (Disk, error) {
	entries, notAttached := attach.Match(ctx, s.Runtime, name)
	if notAttached != nil && exit.CodeOf(notAttached) != exit.NoSession {
		return Disk{}, notAttached
	}
	var disks []Disk
	for _, e := range entries {
		disks = append(disks, Disk{Attached: &e, site: s})
	}
	var kept []saved.Attachment
	if notAttached != nil && s.Saved != "" { // a user without a home has no such folder
		var err error
		if kept, err = s.lookup(name); err != nil && exit.CodeOf(err) != exit.NoSession {
			return Disk{}, err
		}
	}
	for _, same := range byLUN(kept) {
		d := Disk{site: s, named: same}
		if e, err := attach.Find(ctx, s.Runtime, same[0].Options.URL.String()); err == nil {
			d.Attached = &e
		}
		disks = append(disks, d)
	}
	switch len(disks) {
	case 0:
		return Disk{}, notAttached
	case 1:
		return disks[0], nil
	}
	return Disk{}, ambiguous(name, disks)
}

// Lookup returns the saved attachments of the disk with that name, which are several only if one was
// copied by hand. Unlike Find it prefers what is saved, so a unit's name always means its own file.
func (s Site) Lookup(ctx context.Context, name string) ([]saved.Attachment, error) {
	kept, err := s.lookup(name)
	if exit.CodeOf(err) == exit.NoSession && !connect.IsURL(name) {
		if d, findErr := s.Find(ctx, name); findErr == nil && len(d.Saved()) > 0 {
			return d.Saved(), nil
		}
	}
	var disks []Disk
	for _, same := range byLUN(kept) {
		disks = append(disks, Disk{site: s, named: same})
	}
	if len(disks) > 1 {
		return nil, ambiguous(name, disks)
	}
	return kept, err
}

// lookup returns the saved attachments that have name as their own, or as their URL, device, link or socket.
func (s Site) lookup(name string) ([]saved.Attachment, error) {
	var found []saved.Attachment
	if connect.IsURL(name) {
		u, err := option.ParseURL(name)
		if err != nil {
			return nil, err
		}
		found, name = s.index.Find(u), u.String()
	} else if r, err := s.Saved.Load(strings.TrimSuffix(name, saved.Suffix)); err == nil {
		return []saved.Attachment{r}, nil
	} else if saved.IsName(name) && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if path, err := filepath.Abs(name); err == nil {
		all, _ := s.index.List()
		found = slices.DeleteFunc(all, func(r saved.Attachment) bool { return !wouldBeAt(r, path) })
	}
	if len(found) == 0 {
		return nil, exit.Errorf(exit.NoSession, `%s is not saved; "iserctl list --saved" shows what is (in %s)`, name, s.Saved)
	}
	return found, nil
}

// wouldBeAt reports whether path leads to r's disk once that is attached.
func wouldBeAt(r saved.Attachment, path string) bool {
	if _, at := r.Options.Frontend(); at != "" && safefile.SamePath(at, path) {
		return true
	}
	dir, link := filepath.Split(path)
	if dir != "/dev/disk/by-id/" && dir != "/dev/disk/by-path/" || r.Options.SocketPath() != nil {
		return false
	}
	if _, err := os.Lstat(path); err == nil { // another disk has it, such as the kernel's initiator's
		return false
	}
	status := record.Status{URL: r.Options.URL.String(), Identity: r.Options.Volume.Identity}
	names, _ := status.Names() // the URL has been parsed before
	return slices.Contains([]string{"by-id/" + names.ID, "by-id/" + names.WWN, "by-path/" + names.Path}, filepath.Base(dir)+"/"+link)
}

// byLUN groups saved attachments, in their order.
func byLUN(kept []saved.Attachment) (groups [][]saved.Attachment) {
	place := map[string]int{}
	for _, r := range kept {
		key := r.Options.URL.Key()
		if _, seen := place[key]; !seen {
			place[key], groups = len(groups), append(groups, nil)
		}
		groups[place[key]] = append(groups[place[key]], r)
	}
	return groups
}

func ambiguous(name string, disks []Disk) error {
	choices := make([]string, len(disks))
	for i, d := range disks {
		if d.named != nil {
			choices[i] = fmt.Sprintf("%s (saved as %s)", d.named[0].Options.URL, d.named[0].Name)
		} else {
			choices[i] = fmt.Sprintf("%s (%s, on %s)", d.Attached.URL, d.Attached.State, d.Attached.Name())
		}
	}
	return exit.Errorf(exit.BadArgument, "%s names %d disks; give the URL of one: %s", name, len(disks), strings.Join(choices, " or "))
}

// Saved returns the disk's saved attachments.
func (d Disk) Saved() []saved.Attachment {
	if d.named != nil || d.Attached == nil || d.site.Saved == "" {
		return d.named
	}
	u, err := option.ParseURL(d.Attached.URL)
	if err != nil { // its record is lost
		return nil
	}
	return d.site.index.Find(u)
}

// SavedName returns the disk's saved name, or "" if it has none.
func (d Disk) SavedName() string {
	if kept := d.Saved(); len(kept) > 0 {
		return kept[0].Name
	} else if d.Attached != nil {
		return d.Attached.SavedAs
	}
	return ""
}

// Options returns those of a login that reaches the disk, and only that volume. They are the attachment's,
// or else the saved ones. A record holds no secret, so the credentials are known only if the disk is saved.
func (d Disk) Options() (option.Login, error) {
	kept := d.Saved()
	if d.Attached == nil || d.Attached.URL == "" && len(kept) > 0 {
		return kept[0].Options, kept[0].Problem
	}
	u, err := option.ParseURL(d.Attached.URL)
	if err != nil {
		return option.Login{}, exit.Errorf(exit.NoDaemon, "the record of %s is lost, so its LUN is not known; give its URL", d.Attached.Name())
	}
	opts := d.Attached.Attached().Login(u)
	source, _ := d.Attached.KeptOptions()
	if len(kept) > 0 {
		source = kept[0].Options
	}
	opts.URL.CHAP, opts.URL.TargetCHAP, opts.CHAPFile = source.URL.CHAP, source.URL.TargetCHAP, source.CHAPFile
	opts.PortalSecrets = source.PortalSecrets
	opts.Force, opts.LogFormat = source.Force, cmp.Or(source.LogFormat, opts.LogFormat) // a record has neither
	if source.Device == d.Attached.Device {
		opts.Device = source.Device
	}
	opts.Volume = cmp.Or(d.Attached.Volume(), source.Volume) // one that is starting has none yet
	return opts, nil
}
