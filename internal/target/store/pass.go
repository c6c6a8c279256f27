package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/target/vfs"
)

const (
	// While initiators are busy, the pass rests so many times as long as it has worked.
	restFactor = 3
	// lingering is how long initiators count as busy after their last command.
	lingering = 100 * time.Millisecond
	// The pass reports after firstReport, and then ever more rarely, down to every lastReport.
	firstReport, lastReport = time.Second, time.Minute
	// It tries again after an error in the same way.
	firstRetry, lastRetry = time.Second, 10 * time.Minute
	// spareRoom is what the pass leaves free for the initiators, where tuples take new room.
	spareRoom = 64 << 20
	// cursorLen is the size of the .protecting file: an LBA in decimal, and a line end.
	cursorLen = 21
)

// pass goes through a LUN in the background and makes its missing tuples.
//
// The .protecting file says how far it has come. That is never synced on the way: a
// kill leaves it in the kernel's cache together with the tuples, and start removes it
// if the cache was lost.
type pass struct {
	protection
	logf, warnf func(string, ...any)
	next        uint64   // the blocks before it are done
	cursor      vfs.File // the .protecting file, if it is open
	line        []byte

	grown  chan struct{}
	cancel context.CancelFunc
	done   chan struct{}
}

// voidsCursor reports whether blocks that the last pass had done may lack their tuples.
func (r lastRun) voidsCursor() bool { return r.cacheLost || r.replaced }

func parseCursor(b []byte, blocks uint64) uint64 {
	lba, err := strconv.ParseUint(string(bytes.TrimSpace(b)), 10, 64)
	if err != nil || lba > blocks {
		return 0
	}
	return lba
}

func newPass(l *LUN, o Options) (*pass, error) {
	if err := l.Sync(); err != nil { // the image may have been copied here a moment ago
		return nil, err
	}
	p := &pass{logf: o.Logf, warnf: o.Warnf, grown: make(chan struct{}, 1), done: make(chan struct{})}
	p.protection = protection{lun: l, data: make([]byte, MaxTransfer), tuples: make([]byte, MaxTuples)}
	if b, err := readHead(l.fs, l.base+protectingSuffix, cursorLen); err == nil && !l.lastRun.voidsCursor() {
		p.next = parseCursor(b, l.Blocks())
	}
	return p, nil
}

func (p *pass) start() {
	if p.next > 0 {
		p.logf("protecting: resuming at LBA %d, %s", p.next, p.progress())
	} else {
		p.logf("protecting: making the missing tuples in the background")
	}
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	go func() {
		defer close(p.done)
		for p.persist(ctx) {
			select {
			case <-p.grown:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// wake has the pass take up new blocks.
func (p *pass) wake() {
	select {
	case p.grown <- struct{}{}:
	default:
	}
}

func (p *pass) stop() {
	p.cancel()
	<-p.done
	if p.next < p.lun.Blocks() {
		p.logf("protecting: stopped at LBA %d, %s; --protect resumes there", p.next, p.progress())
	}
	if p.cursor != nil {
		_ = p.cursor.Sync() // without it the next pass only starts earlier
		p.cursor.Close()
	}
}

func (p *pass) progress() string {
	blocks := p.lun.Blocks()
	return fmt.Sprintf("%d%% of %v", int(float64(p.next)/float64(blocks)*100), size.Bytes(p.lun.offset(blocks)))
}

// persist runs to the end of the LUN whatever fails, and reports false if ctx ends first.
func (p *pass) persist(ctx context.Context) bool {
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		err := p.run(ctx)
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		p.warnf("protecting: held up at LBA %d, and trying again in %v: %v", p.next, wait, err)
		if sleep(ctx, wait) != nil {
			return false
		}
	}
}

func (p *pass) run(ctx context.Context) error {
	var (
		requests = p.lun.ranges.requested()
		busy     time.Time // when an initiator was last seen
		owed     time.Duration
		interval = firstReport
		report   = time.Now().Add(interval)
	)
	for p.next < p.lun.Blocks() {
		began := time.Now()
		if err := p.step(ctx); err != nil {
			return err
		}
		now := time.Now()
		if n := p.lun.ranges.requested(); n != requests {
			requests, busy = n, now
		}
		if now.Sub(busy) < lingering {
			owed += restFactor * now.Sub(began)
		}
		if now.After(report) {
			p.logf("protecting: at LBA %d, %s; %d tuples made", p.next, p.progress(), p.made)
			interval = min(2*interval, lastReport)
			report = now.Add(interval)
		}
		if runtime.Gosched(); owed >= time.Millisecond {
			_ = sleep(ctx, owed)
			owed = 0
		}
	}
	return p.finish()
}

// step passes any hole, and then covers the blocks up to the next multiple of MaxTransfer.
func (p *pass) step(ctx context.Context) error {
	l := p.lun
	if err := ctx.Err(); err != nil {
		return err
	}
	if free, known := l.tuples.file.Room(); l.sparse && known && free < spareRoom {
		return fmt.Errorf("%w: less than %v is free beside %s", unix.ENOSPC, size.Bytes(spareRoom), l.tuples.file.Name())
	}
	blocks, most := l.Blocks(), min(uint64(MaxTransfer/l.blockSize), l.dirty.regionBlocks)
	lba := min(p.skipHole(p.next), blocks)
	end := min(lba-lba%most+most, blocks)
	if lba < end {
		held, _ := l.ranges.lock(request{lba: lba, end: end, write: true, wait: true, background: true})
		before := p.tally
		err := p.cover(ctx, extent{lba, end})
		l.ranges.unlock(held)
		if err != nil {
			p.escaped, p.unreadable = before.escaped, before.unreadable // it will meet them again
			return err
		}
		if before.unreadable == 0 && p.unreadable > 0 {
			p.warnf("protecting: some blocks from LBA %d to %d cannot be read", lba, end-1)
		}
	}
	p.next = end
	p.saveCursor()
	return nil
}

// saveCursor may fail, which costs the next pass only a look at tuples that are there.
func (p *pass) saveCursor() {
	l := p.lun
	p.line = fmt.Appendf(p.line[:0], "%-*d\n", cursorLen-1, p.next)
	if p.cursor == nil && l.started.Load() {
		p.cursor, _ = openFixed(l.fs, l.base+protectingSuffix, p.line)
	}
	if p.cursor != nil {
		_ = writeAt(p.cursor, p.line, 0)
	}
}

func (p *pass) finish() error {
	l := p.lun
	if err := l.Sync(); err != nil {
		return err
	}
	if p.cursor != nil {
		p.cursor.Close()
		p.cursor = nil
	}
	if err := errors.Join(remove(l.fs, l.base+protectingSuffix), l.fs.SyncDir(l.base)); err != nil {
		return err
	}
	if p.escaped > 0 {
		p.warnf("protecting: %d blocks stay unprotected, because their writer gave them a tuple that turns the checks off", p.escaped)
	}
	if p.unreadable > 0 {
		p.warnf("protecting: %d blocks stay unprotected, because they cannot be read; scrub lists them", p.unreadable)
	}
	p.logf("protecting: done, 100%% of %v; %d tuples made", size.Bytes(l.offset(p.next)), p.made)
	p.tally = tally{}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
