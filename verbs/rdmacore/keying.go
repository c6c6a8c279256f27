//go:build cgo

package rdmacore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// signatureKeys is the mode that PIOffload selects.
const signatureKeys = Standing + 1

// keying is how a connection makes its keys.
type keying struct {
	mode       Registration // never Auto
	base       base
	revocable  bool // the peer may invalidate a key
	unconfined bool // a window reaches the memory around it
}

// base is what a peer is told as the address of a buffer.
type base uint8

const (
	realBase   base = iota // its address in this process
	madeUpBase             // memory is registered at madeUpAddress
	zeroBase               // each window starts at 0
)

// madeUpAddress is not 0, which a peer could take for no address at all.
const madeUpAddress = 1 << 32

// baseOf returns the address by which the device is to know b, if that is registered by itself.
func (k *keying) baseOf(b []byte) uint64 {
	if k.base == madeUpBase {
		return madeUpAddress + ibv.Address(b)%uint64(pageSize)
	}
	return ibv.Address(b)
}

// warning says how a key reaches more than the bytes of its use, if it does.
func (k *keying) warning(device string) string {
	switch {
	case k.mode == Standing:
		return "with standing registration the target can read and write the buffers of all commands at any time; " +
			"unless you trust it, use auto"
	case k.unconfined:
		return device + " does not confine a memory window to its bytes, so the target can reach the buffers of other commands; " +
			"unless you trust it, use per-io registration"
	}
	return ""
}

// check refuses what no trial could make work.
func (p Provider) check(d *ibv.Device) error {
	switch {
	case !d.PortActive:
		return portDown(fmt.Sprintf("%s/%d", d.Name, d.Port))
	case p.Registration > Standing:
		return fmt.Errorf("unknown %v", p.Registration)
	case p.PIOffload && p.Registration != Auto:
		return fmt.Errorf("PI offload has keys of its own, so it cannot use %v registration; leave that at auto", p.Registration)
	}
	return nil
}

// pickKeying goes by what id's device does when it is tried, since what it advertises
// can be wrong either way.
func (p Provider) pickKeying(ctx context.Context, id *ibv.ID, d *ibv.Device, accepted bool) (keying, error) {
	if err := p.check(d); err != nil {
		return keying{}, err
	}
	if p.PIOffload {
		return keying{mode: signatureKeys, revocable: true}, nil
	}
	mode := p.Registration
	if mode == Auto || mode == Window {
		// On iWARP the peer writes to the sink of our Read through its local key, which
		// a window cannot stand in for. Only the accepting side of iSER reads.
		v, err := verdict{lack: errors.New("on iWARP they do not serve the accepting side")}, error(nil)
		if !d.IWARP || !accepted {
			v, err = verdictOn(ctx, id, d, Window)
		}
		switch {
		case err != nil || v.lack == nil:
			return v.keying, err
		case mode == Window: // Not wrapped: what became of a trial's connection says nothing about the portal.
			return keying{}, lackIf(!d.AdvertisesWindows || errors.Is(v.lack, errors.ErrUnsupported),
				fmt.Errorf("%w with type-2 memory windows: %s has none that serve (%s); use per-io registration",
					verbs.ErrNoDevice, d.Name, v.lack.Error()))
		}
		mode = PerIO
	}
	v, err := verdictOn(ctx, id, d, PerIO)
	v.mode = mode
	return v.keying, err
}

// verdict is the outcome of the trials of one mode on one device.
type verdict struct {
	keying
	lack error // why the mode does not serve
}

// verdicts has a *docket for each ibv.Device that has been tried. A device that takes
// another's place differs in more than its name.
var verdicts sync.Map

type docket struct {
	turn   chan struct{} // its one token guards byMode
	byMode map[Registration]verdict
}

// verdictOn tries Window or PerIO on d, once in the life of the process.
func verdictOn(ctx context.Context, id *ibv.ID, d *ibv.Device, mode Registration) (v verdict, err error) {
	entry, _ := verdicts.LoadOrStore(*d, &docket{make(chan struct{}, 1), map[Registration]verdict{}})
	k := entry.(*docket)
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return v, fmt.Errorf("wait for the self-test of %s: %w", d.Name, context.Cause(ctx))
	}
	if v, known := k.byMode[mode]; known {
		return v, nil
	}
	t := trial{ctx, id, d}
	if mode == PerIO {
		v.keying = t.regions()
	} else if v, err = t.windows(); err != nil {
		return v, fmt.Errorf("RDMA device %s: %w", d.Name, err)
	}
	if ctx.Err() != nil { // which may have cut a trial short
		return v, fmt.Errorf("self-test of %s: %w", d.Name, context.Cause(ctx))
	}
	k.byMode[mode] = v
	return v, nil
}
