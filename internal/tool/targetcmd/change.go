package targetcmd

import (
	"errors"
	"slices"

	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

// change is the next set of LUNs, open and not yet served. It ends with commit or abandon.
type change struct {
	configs []targetconfig.LUN
	luns    map[int]*lun
	exports []device.Export
	undo    []func() error
}

// prepare opens the LUNs that p adds to those served. If it fails, it leaves none of their new files.
func (s *server) prepare(p plan, served map[int]*lun) (*change, error) {
	next := &change{configs: p.LUNs, luns: make(map[int]*lun)}
	// What cannot be taken back comes last, when the least can still go wrong.
	var first, last []targetconfig.LUN
	for _, c := range p.LUNs {
		if l := served[c.Number]; l != nil {
			if err := l.checkChange(c); err != nil {
				return nil, err
			}
			next.luns[c.Number] = l
			continue
		}
		if err := s.checkFree(c); err != nil {
			return nil, err
		}
		switch preview, err := s.options.look(c); {
		case err != nil:
			return nil, err
		case preview.Alters:
			last = append(last, c)
		default:
			first = append(first, c)
		}
	}
	for _, c := range slices.Concat(first, last) {
		if err := next.add(c, s.options, s.log); err != nil {
			return nil, errors.Join(err, next.abandon())
		}
	}
	for _, c := range p.LUNs {
		next.exports = append(next.exports, device.Export{Number: c.Number, LUN: next.luns[c.Number].LUN, Users: c.Users})
	}
	return next, nil
}

// checkFree refuses a new LUN whose image this target still has open.
func (s *server) checkFree(c targetconfig.LUN) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.luns {
		if l.Path() == c.Path {
			return c.Errorf("number", "%s is served as LUN %d; to move it, remove it with one reload and add it with the next", c.Path, l.number)
		}
	}
	for l := range s.departing {
		if l.Path() == c.Path {
			return c.Errorf("path", "%s is still being removed as LUN %d; reload when its disk has answered", c.Path, l.number)
		}
	}
	return nil
}

func (n *change) add(c targetconfig.LUN, o Options, log target.Log) error {
	l, abandon, err := o.open(c, log)
	if err != nil {
		return err
	}
	n.undo = append(n.undo, abandon)
	for _, other := range n.luns {
		if other.ID() == l.ID() {
			return c.Explain("path", device.CopyError(other.LUN, l.LUN))
		}
	}
	n.luns[c.Number] = l
	return nil
}

func (n *change) abandon() (err error) {
	for _, undo := range slices.Backward(n.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// commit follows the target's taking the exports, and returns the URLs of the new LUNs.
// It leaves those that are gone in s.departing.
func (s *server) commit(next *change) (added []connect.URL) {
	for _, c := range next.configs {
		l := next.luns[c.Number]
		if l.config.Swap(&c) == nil {
			s.log.Infof("LUN %d is %v", c.Number, l)
			added = append(added, s.urls(c.Number)...)
		}
		if c.Create && c.Has("create") {
			s.log.Warnf("%v", c.Errorf("create", "LUN %d exists now; remove create = true, or a missing mount will get a blank disk", c.Number))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for number, l := range s.luns {
		if next.luns[number] == nil {
			s.departing[l] = struct{}{}
		}
	}
	s.luns = next.luns
	return added
}
