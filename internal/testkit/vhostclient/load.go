package vhostclient

import (
	"crypto/rand"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Load is a guest that keeps every queue equally full, each from a goroutine of its own.
type Load struct {
	SCSI          bool // its driver is virtio-scsi without tuples, and not virtio-blk
	Unsealed      bool
	Queues, Depth int
	Size          int // bytes in each request
	// Next returns the request that follows so many on a queue, in one of its Depth places. With
	// ok false that place rests. Queues call it at once. The disk's blocks must have 512 bytes.
	Next func(queue, place, before int) (sector uint64, write, ok bool)
}

// Loader runs a Load on one connection.
type Loader struct {
	Load
	*Machine
	queues []loadQueue
}

type loadQueue struct {
	*Ring
	places []loadPlace
}

// loadPlace has a chain for reads and one for writes, whose heads are twice its number and one more.
type loadPlace struct{ header, status []byte }

// DialLoad connects a guest for l to the socket at path.
func DialLoad(path string, l Load) (*Loader, error) {
	const blkFlush = 1 << 9 // without it, each write has FUA
	first, features, headerLen, statusLen := 0, uint64(blkFlush), 16, 1
	if l.SCSI {
		first, features, headerLen, statusLen = FirstRequestQueue, 0, 19+scsi.MaxCDBLen, 108
	}
	d, err := DialWith(path, Config{Queues: first + l.Queues, Memory: 2<<20 + l.Queues*l.Depth*(l.Size+8192), Unsealed: l.Unsealed}, features)
	if err != nil {
		return nil, err
	}
	loader := &Loader{Load: l, Machine: d.Machine}
	for _, ring := range d.Rings[first:] {
		q := loadQueue{Ring: ring}
		for i := range uint16(l.Depth) {
			d.Alloc(-d.allocated & 4095)
			data, header, status := d.Alloc(l.Size), d.Alloc(headerLen), d.Alloc(statusLen)
			_, _ = rand.Read(data.Bytes) // it never fails
			ring.Chain(2*i, []Span{header}, loader.answer(data, status))
			ring.Chain(2*i+1, []Span{header, data}, []Span{status})
			q.places = append(q.places, loadPlace{header.Bytes, status.Bytes})
		}
		loader.queues = append(loader.queues, q)
	}
	return loader, nil
}

func (l *Loader) answer(data, status Span) []Span {
	if l.SCSI {
		return []Span{status, data}
	}
	return []Span{data, status}
}

// Run returns how many requests were done once every place rests. One that fails is an error.
func (l *Loader) Run() (done int, err error) {
	var group errgroup.Group
	counts := make([]int, len(l.queues))
	for i := range l.queues {
		group.Go(func() (err error) {
			counts[i], err = l.run(i)
			return err
		})
	}
	err = group.Wait()
	for _, n := range counts {
		done += n
	}
	return done, err
}

func (l *Loader) run(queue int) (done int, err error) {
	q, started := l.queues[queue], 0
	start := func(place int) {
		if sector, write, ok := l.Next(queue, place, started); ok {
			head := uint16(2 * place)
			if l.encode(q.places[place], sector, write); write {
				head++
			}
			q.Offer(head)
			started++
		}
	}
	for place := range q.places {
		start(place)
	}
	for done < started {
		q.Kick()
		head, _, err := q.Await()
		if err != nil {
			return done, err
		}
		for more := true; more; head, _, more = q.Poll() {
			if status := l.statusOf(q.places[head/2]); status != 0 {
				return done, fmt.Errorf("a request on queue %d has failed with %#x", queue, status)
			}
			done++
			start(int(head / 2))
		}
	}
	return done, nil
}

// encode also spoils the status, so that no answer is no success.
func (l *Loader) encode(p loadPlace, sector uint64, write bool) {
	if l.SCSI {
		cdb := scsi.RW{Write: write, LBA: sector, Blocks: uint32(l.Size / 512)}.CDB16()
		p.header[0], p.status[11] = 1, 0xff
		copy(p.header[19:], cdb.Bytes())
		return
	}
	if p.header[0], p.status[0] = 0, 0xff; write {
		p.header[0] = 1
	}
	le.PutUint64(p.header[8:], sector)
}

func (l *Loader) statusOf(p loadPlace) uint16 {
	if l.SCSI {
		return le.Uint16(p.status[10:]) // the SCSI status and the response
	}
	return uint16(p.status[0])
}
