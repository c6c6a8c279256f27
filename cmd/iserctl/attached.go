package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// route is one way to a LUN, by either transport.
type route struct {
	portal, target string
	lun            int
}

func routesOf(paths []connect.URL) (routes []route) {
	for _, u := range paths {
		routes = append(routes, route{u.Portal, strings.ToLower(u.Target), u.LUN})
	}
	return routes
}

// attachedLUNs are the attachments whose disks work, by each of their routes.
type attachedLUNs map[route][]attach.Entry

func findAttachedLUNs(ctx context.Context) attachedLUNs {
	entries, _ := listAttachments(ctx) // each login reports a bad runtime folder
	luns := attachedLUNs{}
	for _, e := range entries {
		if e.State == record.Running || e.State == record.Recovering {
			for _, r := range routesOf(e.Routes()) {
				luns[r] = append(luns[r], e)
			}
		}
	}
	return luns
}

// otherwise returns the attachment that the LUN of l has, if l would not just repeat that one, and how they differ.
func (luns attachedLUNs) otherwise(l *option.Login) (other attach.Entry, how string) {
	for _, r := range routesOf(l.Paths()) {
		for _, e := range luns[r] {
			switch differences := l.Differences(e.Attached()); {
			case !e.Is(l.URL):
				other, how = e, "through "+e.URL
			case differences != nil:
				return e, fmt.Sprint("and differs in ", differences)
			default:
				return attach.Entry{}, ""
			}
		}
	}
	return other, how
}
