package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A login returns once one path works. It looks this long for the first news of the others.
const pathsWait = time.Second

// warnOfPaths names the paths that a failover could not use, so that a mistyped one shows before it is needed.
func warnOfPaths(ctx context.Context, attached ...record.Status) {
	dir, err := rundir.Default()
	if err != nil {
		return
	}
	deadline := time.Now().Add(pathsWait)
	for _, s := range attached {
		var e attach.Entry
		poll.Until(ctx, time.Until(deadline), func() bool {
			e, err = attach.Find(ctx, dir, s.URL)
			return err != nil || !slices.ContainsFunc(e.Paths, isUnheard)
		})
		for _, p := range e.Paths {
			switch {
			case isUnheard(p):
				note(`the path of %s through %s has not answered yet; "iserctl list" shows its state`, s.Device, pathName(s.URL, p))
			case p.State == lun.PathDown.String(), p.State == lun.PathForeign.String():
				note("warning: the path of %s through %s is %s: %s", s.Device, pathName(s.URL, p), p.State, p.Error)
			}
		}
	}
}

// isUnheard reports whether the first try at p is still under way.
func isUnheard(p record.Path) bool { return p.State == lun.PathDown.String() && p.Error == "" }

// pathLine is a path's name, with its ALUA state or what is wrong with it.
func pathLine(url string, p record.Path) string {
	if isUnheard(p) {
		return pathName(url, p) + " has not answered yet"
	}
	return strings.TrimSpace(pathName(url, p) + " " + cmp.Or(p.Error, p.Access))
}

// pathName is a path's portal, with any target, LUN and bind that the disk's URL does not show.
func pathName(url string, p record.Path) string {
	first, _ := connect.ParseURL(url)
	u, err := connect.ParseURL(p.URL)
	if err != nil { // the process is of an older version
		return p.Portal
	}
	name := u.Portal
	if u.Target != first.Target || u.LUN != first.LUN {
		name = u.String()
	}
	return strings.TrimSuffix(name+"?bind="+u.Bind, "?bind=")
}
