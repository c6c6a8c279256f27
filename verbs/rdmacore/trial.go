//go:build cgo

package rdmacore

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// trialTimeout limits one connection of a trial.
const trialTimeout = 5 * time.Second

// errNoLoop means that a trial could not begin or ran out of time, and so shows nothing.
var errNoLoop = errors.New("it cannot connect to itself for a self-test")

// trial finds out what a device's keys do. It connects the device to itself through the
// connection manager, as iWARP requires. The far end has plain keys at real addresses.
// No trial invalidates a key that may be dead, which crashes a kernel with rxe.
type trial struct {
	ctx    context.Context
	id     *ibv.ID
	device *ibv.Device
}

// run calls check on a new connection whose near end has those keys.
func (t trial) run(keys keying, check func(near, far *testEnd) error) error {
	timeout := trialTimeout
	if deadline, ok := t.ctx.Deadline(); ok { // a device that never answers itself must leave time for the login
		timeout = min(timeout, time.Until(deadline)/3)
	}
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	near, far := newTestEnd(ctx), newTestEnd(ctx)
	defer near.close()
	defer far.close()
	near.keys = &keys
	err := Provider{}.loopBack(ctx, t.id.LocalAddr().Addr(), near, far)
	if err == nil {
		if name := near.Conn.(*conn).device.Name; name != t.device.Name {
			err = fmt.Errorf("its address leads to %s", name)
		} else {
			err = near.greet(far)
		}
	}
	if err == nil {
		if err = check(near, far); ctx.Err() == nil || err == nil {
			return err
		}
	}
	return fmt.Errorf("%w: %w", errNoLoop, err)
}

// regions returns the keying of PerIO, which every device has.
func (t trial) regions() keying {
	keys := keying{mode: PerIO, base: madeUpBase}
	if !mayMakeUpBases(t.device) || t.run(keys, checkRegions) != nil {
		keys.base = realBase
	}
	return keys
}

// windows fails only if the device cannot be opened.
func (t trial) windows() (verdict, error) {
	d := t.device
	if !d.AdvertisesWindows && d.Windows == 0 {
		return verdict{lack: errors.New("it reports none")}, nil
	}
	opened, err := t.id.Open()
	if err != nil {
		return verdict{}, err
	}
	defer opened.Close()
	window, err := opened.NewWindow()
	if err == nil {
		err = window.Close()
	}
	if err != nil {
		return verdict{lack: fmt.Errorf("its library cannot make one: %w", err)}, nil
	}

	keys := keying{mode: Window, base: hiddenWindowBase(d)}
	use := func(near, far *testEnd) error {
		err := checkMoves(near, far)
		keys.revocable = err == nil && checkRevocation(near, far) == nil
		return err
	}
	if err = t.run(keys, use); err != nil && keys.base != realBase {
		if keys.base = realBase; !errors.Is(err, errNoLoop) {
			err = t.run(keys, use)
		}
	}
	switch {
	case !d.AdvertisesWindows: // then nobody vouches for them, so they must refuse what they should
		for _, check := range []func(near, far *testEnd) error{checkBounds, checkDeath} {
			if err == nil {
				err = t.run(keys, check)
			}
		}
	case err == nil || errors.Is(err, errNoLoop):
		// A refused access shows in an adapter's error counters, so known devices are spared it.
		keys.unconfined = d.Vendor == vendorRXE ||
			err == nil && d.Vendor != vendorMellanox && errors.Is(t.run(keys, checkBounds), errUnconfined)
		err = nil
	}
	return verdict{keys, err}, nil
}

// checkMoves has far write and read bytes that start within a page, well into near's
// arena, and cross to the next. So a base that the device ignores or misplaces shows.
func checkMoves(near, far *testEnd) error {
	_, _ = rand.Read(near.arena) // it never fails
	want, wire := bytes.Clone(near.arena), make([]byte, testLen)
	if _, err := transfer(near, far, verbs.OpRead, pi.Signature{}, testBytes(near.arena), wire); err != nil {
		return err
	} else if !bytes.Equal(wire, testBytes(want)) {
		return errors.New("a Read through a key without a signature brought wrong bytes")
	}
	_, _ = rand.Read(testBytes(want))
	_, err := transfer(near, far, verbs.OpWrite, pi.Signature{}, testBytes(near.arena), testBytes(want))
	if err == nil && !bytes.Equal(near.arena, want) {
		return errors.New("a Write through a key without a signature left wrong bytes")
	}
	return err
}

// checkRegions adds a Write of near's own, which names its memory by the same base.
func checkRegions(near, far *testEnd) error {
	if err := checkMoves(near, far); err != nil {
		return err
	}
	got := make([]byte, testLen)
	_, err := transfer(far, near, verbs.OpWrite, pi.Signature{}, got, testBytes(near.arena))
	if err == nil && !bytes.Equal(got, testBytes(near.arena)) {
		return errors.New("it wrote wrong bytes")
	}
	return err
}

// checkRevocation has far invalidate a key, which near must hear of.
func checkRevocation(near, far *testEnd) error {
	far.revokes = true
	_, err := transfer(near, far, verbs.OpWrite, pi.Signature{}, testBytes(near.arena), make([]byte, testLen))
	return err
}

var errUnconfined = errors.New("a key reaches beyond its bytes")

// checkBounds ends the link, if all is well.
func checkBounds(near, far *testEnd) error {
	w, err := near.expose(&verbs.Mapping{Data: [][]byte{testBytes(near.arena)}, Access: verbs.LocalWrite | verbs.RemoteWrite})
	if err != nil {
		return err
	}
	return trespass(near, far, w.Key, w.Base+uint64(w.Len), errUnconfined)
}

// checkDeath ends the link, if all is well.
func checkDeath(near, far *testEnd) error {
	w, err := near.expose(&verbs.Mapping{Data: [][]byte{testBytes(near.arena)}, Access: verbs.LocalWrite | verbs.RemoteWrite})
	if err == nil {
		err = near.do(verbs.WR{Op: verbs.OpInvalidate, Region: near.region(), Signal: true})
	}
	if err != nil {
		return err
	}
	return trespass(near, far, w.Key, w.Base, errors.New("a key lives on after its local invalidation"))
}

// trespass has far write where it must not, and returns tolerated if the link survives
// that. It goes by a Send behind the Write, since on iWARP a refused Write completes too.
func trespass(near, far *testEnd, key verbs.Key, addr uint64, tolerated error) error {
	tool := far.region()
	if _, err := tool.Map(&verbs.Mapping{Data: [][]byte{make([]byte, 8)}}); err != nil {
		return err
	}
	err := far.Post([]verbs.WR{
		{Op: verbs.OpRegister, Region: tool}, {Op: verbs.OpWrite, Region: tool, RemoteKey: key, RemoteAddr: addr}, {Op: verbs.OpSend},
	})
	if err != nil {
		return err
	}
	far.Kick()
	switch err := near.await(); {
	case err == nil:
		return tolerated
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return err
	}
	return nil
}
