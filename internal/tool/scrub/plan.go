package scrub

import (
	"context"
	"slices"

	"github.com/iserctl/iserctl/block"
)

const (
	// extentsPerAnswer is the room for one answer about the allocation map.
	extentsPerAnswer = 256
	// unmappedBytes is how much counts as allocated after a question that failed.
	unmappedBytes = 1 << 30
)

// holeMap is the part of a LUN's allocation map that a scrub has come to.
type holeMap struct {
	disk  Disk
	known uint64  // the LBA at which the answers so far end
	holes []Range // in order. Neighbours stay apart, since their tuples may differ.
	room  []block.Extent
}

// learn asks until the map reaches to the LBA need. It asks nothing about the blocks from end on.
func (m *holeMap) learn(need, end uint64) {
	g := m.disk.Geometry()
	size := int64(g.BlockSize)
	if !g.Extents {
		m.known = end
	}
	for m.known < need {
		extents, err := block.Extents(m.disk, int64(m.known)*size, int64(end-m.known)*size, m.room)
		if err != nil { // if it is about more than the map, the reads will tell
			m.known = min(m.known+uint64(unmappedBytes/size), end)
		}
		for _, e := range extents {
			r := Range{m.known, uint64(e.Size / size)}
			if m.known = r.end(); e.Hole {
				m.holes = append(m.holes, r)
			}
		}
	}
}

// forget drops the map, so that the next question is about the blocks from lba on.
func (m *holeMap) forget(lba uint64) { m.known, m.holes = lba, m.holes[:0] }

// take removes the holes before the LBA end, and appends them to list.
func (m *holeMap) take(list []Range, end uint64) []Range {
	for len(m.holes) > 0 && m.holes[0].LBA < end {
		h := m.holes[0]
		if h.end() > end {
			m.holes[0] = Range{end, h.end() - end}
			return append(list, Range{h.LBA, end - h.LBA})
		}
		list, m.holes = append(list, h), m.holes[1:]
	}
	return list
}

// planner cuts a range into pieces to read and holes to skip.
type planner struct {
	holeMap
	next, end uint64
	// step is the most blocks in one read. A hole with fewer is cheaper to read than to skip.
	step uint64
	// readUntil is the LBA before which no hole is skipped.
	readUntil uint64
}

// plan gives p the next blocks. It reports whether they are a hole, which p has then counted.
func (pl *planner) plan(ctx context.Context, p *piece) (skipped bool, err error) {
	for doubted := false; ; doubted = true {
		pl.learn(min(pl.next+pl.step, pl.end), pl.end)
		if len(pl.holes) == 0 || pl.holes[0].LBA != pl.next || !pl.skips(pl.holes[0]) {
			break
		}
		hole := pl.holes[0]
		if doubted { // it is still called a hole, so the map cannot be trusted here
			pl.readUntil = hole.end()
			break
		}
		if skipped, err := p.sample(ctx, hole); skipped || err != nil {
			pl.next, pl.holes = hole.end(), pl.holes[1:]
			return skipped, err
		}
		pl.forget(pl.next) // the block may have been written since
	}
	end := min(pl.next+pl.step, pl.end)
	if i := slices.IndexFunc(pl.holes, pl.skips); i >= 0 {
		end = min(end, pl.holes[i].LBA)
	}
	p.Range, p.holes = Range{pl.next, end - pl.next}, pl.take(p.holes[:0], end)
	pl.next = end
	return false, nil
}

func (pl *planner) skips(hole Range) bool {
	return hole.Blocks >= max(pl.step, 2) && hole.LBA >= pl.readUntil
}

// sample counts a hole as its first block, if that passes and holds zeros. A hole that was
// discarded or never written is unprotected, and one that was zeroed can be good.
func (p *piece) sample(ctx context.Context, hole Range) (counted bool, err error) {
	p.Range = Range{hole.LBA, 1}
	if err := p.check(ctx, p.pace.reserve(p.blockSize)); err != nil {
		return false, err
	}
	data, _ := p.buffers(hole.LBA, 1)
	if p.totals.Bad > 0 || slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return false, nil
	}
	t := &p.totals
	t.Done, t.InHoles, t.Good, t.Unprotected = hole.Blocks, hole.Blocks, t.Good*hole.Blocks, t.Unprotected*hole.Blocks
	return true, nil
}

// countHoles completes the totals of a piece that was read.
func (p *piece) countHoles() {
	for _, h := range p.holes {
		p.totals.InHoles += h.Blocks
	}
	if p.totals.Unprotected == 0 {
		return
	}
	p.exposed = p.exposed[:0]
	for lba := p.LBA; lba < p.end(); lba++ {
		if p.isUnprotected(lba) {
			p.exposed = append(p.exposed, lba)
		}
	}
	// They may have been discarded since the map was read. That is worth a question
	// as long as it decides whether the LUN has any such block.
	if p.excuse(p.holes); len(p.exposed) > 0 && !p.anyExposed.Load() {
		now := holeMap{disk: p.disk, known: p.LBA, room: make([]block.Extent, 1)}
		now.learn(p.end(), p.end())
		p.excuse(now.holes)
	}
	if p.totals.UnprotectedAllocated = uint64(len(p.exposed)); len(p.exposed) > 0 {
		p.anyExposed.Store(true)
	}
}

// excuse takes the blocks in holes off p.exposed.
func (p *piece) excuse(holes []Range) {
	p.exposed = slices.DeleteFunc(p.exposed, func(lba uint64) bool {
		for len(holes) > 0 && holes[0].end() <= lba {
			holes = holes[1:]
		}
		return len(holes) > 0 && holes[0].LBA <= lba
	})
}
