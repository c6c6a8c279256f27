// Package importer turns open-iscsi's node records into saved attachments. A node
// record is one way to a whole target, and an attachment is all ways to one LUN.
package importer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/importer/openiscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Plan is what an import does.
type Plan struct {
	dir         saved.Dir
	attachments []*attachment
	warnings    []string // they lose no disk
	// Problems are the node records and LUNs that are not imported.
	Problems []error
}

// attachment is one volume, and the node records that lead to it.
type attachment struct {
	saved saved.Attachment
	info  lun.Info // as its first path showed it
	// paths are the routes that became its portals, and spares those that could not.
	paths, spares []*route
	serials       map[string]string // the serial number that each portal showed
	outcome       outcome
}

// New reads the node records in some files and folders, or else in open-iscsi's own,
// asks their targets, and compares with what is in dir. It saves nothing.
func New(ctx context.Context, dir saved.Dir, paths []string) (*Plan, error) {
	nodes, problems := openiscsi.Read(paths...)
	if len(nodes)+len(problems) == 0 {
		if len(paths) == 0 {
			paths = openiscsi.DefaultDirs()
		}
		return nil, exit.Errorf(exit.NothingHere, "found no node record in %s", strings.Join(paths, " or "))
	}
	routes := make([]*route, len(nodes))
	for i, n := range nodes {
		routes[i] = &route{Node: n}
	}
	askAll(ctx, routes)
	shareNames(ctx, routes)
	p := &Plan{dir: dir, Problems: problems}
	p.merge(routes)
	p.compare()
	return p, nil
}

func (p *Plan) warnf(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.warnings, text) {
		p.warnings = append(p.warnings, text)
	}
}
