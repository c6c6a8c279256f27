//go:build cgo

package rdmacore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

const (
	selfTestTimeout = 10 * time.Second
	selfTestBlocks  = 4
)

// selfTest proves the signature offload of id's device on a connection to itself.
// The far end has plain keys, so the adapter is judged by the software's tuples.
func (p Provider) selfTest(ctx context.Context, id *ibv.ID) error {
	device, err := id.Device()
	if err == nil {
		err = p.check(&device)
	}
	if err != nil {
		return err
	}
	// Not wrapped: what became of the test's own connection says nothing about the portal.
	refuse := func(outcome string, err error) error {
		return fmt.Errorf("%w for PI offload: %s %s (%s); turn offload off to check PI in software",
			verbs.ErrNoDevice, device.Name, outcome, err.Error())
	}
	opened, err := id.OpenForSignatures() // first, so that no other failure hides this one
	if err != nil {
		return lack{refuse("has none that serves", err)}
	}
	opened.Close()
	ctx, cancel := context.WithTimeout(ctx, selfTestTimeout)
	defer cancel()
	near, far := newTestEnd(ctx), newTestEnd(ctx)
	defer near.close()
	defer far.close()
	err = p.loopBack(ctx, id.LocalAddr().Addr(), near, far)
	// A key keeps its last signature unless it is told otherwise, so those without come second.
	for _, check := range []func(near, far *testEnd) error{checkSignatures, checkMoves, checkDeath} {
		if err == nil {
			err = check(near, far)
		}
	}
	if err != nil {
		return refuse("failed the self-test", err)
	}
	return nil
}

func (p Provider) loopBack(ctx context.Context, addr netip.Addr, near, far *testEnd) error {
	l, err := Provider{}.Listen(netip.AddrPortFrom(addr, 0).String())
	if err != nil {
		return err
	}
	defer l.Close()
	l.(*listener).keys = &keying{mode: PerIO}
	id, err := Provider{}.resolve(ctx, l.(*listener).addr)
	if err != nil {
		return err
	}
	e, err := p.newEndpoint(ctx, id, nil, near.keys)
	if err != nil {
		return err
	}
	if err := near.open(e); err != nil {
		return err
	}
	// The port is open to the network for a moment, so the far end must know its caller.
	defer context.AfterFunc(ctx, func() { l.Close() })()
	params := verbs.Params{IRD: 1, ORD: 1, Private: []byte(rand.Text())}
	connected := make(chan error, 1)
	go func() {
		_, err := near.Establish(ctx, params)
		if err != nil {
			l.Close()
		}
		connected <- err
	}()
	if err := far.accept(l, params); err != nil {
		near.Close(err)
		return fmt.Errorf("connect: %w; accept: %w", cmp.Or(<-connected, errClosed), err) // either may be the cause
	}
	return <-connected
}

// checkSignatures ends the uses of one block size by each kind of invalidation.
func checkSignatures(near, far *testEnd) error {
	far.revokes = true
	if err := checkBlocks(near, far, 512); err != nil {
		return err
	}
	far.revokes = false
	return checkBlocks(near, far, 4096)
}

func checkBlocks(near, far *testEnd, size int) error {
	sig := pi.Signature{Wire: true, Params: pi.Params{
		Type: pi.Type1, BlockSize: size, RefTag: 0xFFFFFFFE, Check: pi.FieldGuard | pi.FieldRefTag,
	}}
	stride := size + pi.TupleLen
	data, wire := make([]byte, selfTestBlocks*size), make([]byte, selfTestBlocks*stride)
	_, _ = rand.Read(data) // it never fails
	pi.Insert(sig.Params, wire, data)

	sent := make([]byte, len(wire))
	if _, err := transfer(near, far, verbs.OpRead, sig, data, sent); err != nil {
		return err
	} else if !bytes.Equal(sent, wire) {
		return fmt.Errorf("it made wrong tuples for blocks of %d bytes", size)
	}

	copy(wire[size:], bytes.Repeat([]byte{0xFF}, pi.TupleLen)) // a block that was never written
	// The good transfer comes last, to show that an error does not stay on the key.
	for _, damage := range []struct {
		at   int
		want pi.Mismatch
	}{{2 * stride, pi.Mismatch{Block: 2, Field: pi.FieldGuard}}, {len(wire) - 1, pi.Mismatch{Block: 3, Field: pi.FieldRefTag}}} {
		wire[damage.at] ^= 1
		status, err := transfer(near, far, verbs.OpWrite, sig, make([]byte, len(data)), wire)
		wire[damage.at] ^= 1
		if got := status.PI.First; err != nil {
			return err
		} else if got.Block != damage.want.Block || got.Field != damage.want.Field {
			return fmt.Errorf("it missed a wrong %v on a block of %d bytes", damage.want.Field, size)
		}
	}
	got := make([]byte, len(data))
	status, err := transfer(near, far, verbs.OpWrite, sig, got, wire)
	if err == nil && (status.PI != pi.Result{Verified: selfTestBlocks - 1, Escaped: 1} || !bytes.Equal(got, data)) {
		return fmt.Errorf("it did not pass good blocks of %d bytes", size)
	}
	return err
}

// transfer has far read or write data as a target would, with wire as its own memory.
// The key dies by far's Send if far revokes, and else by near's own invalidation.
func transfer(near, far *testEnd, op verbs.Op, sig pi.Signature, data, wire []byte) (verbs.Status, error) {
	const sink = verbs.LocalWrite | verbs.RemoteWrite // iWARP needs both for a Read
	exposed, own := verbs.Mapping{Data: [][]byte{data}, Signature: sig, Access: sink}, verbs.Mapping{Data: [][]byte{wire}}
	if op == verbs.OpRead {
		exposed.Access, own.Access = verbs.RemoteRead, sink
	}
	subject, tool := near.region(), far.region()
	w, err := near.expose(&exposed)
	if _, toolErr := tool.Map(&own); err != nil || toolErr != nil {
		return verbs.Status{}, errors.Join(err, toolErr)
	}
	response := verbs.WR{Op: verbs.OpSend, Fence: true, Signal: true}
	if far.revokes {
		response.RemoteKey = w.Key
	}
	err = far.do(
		verbs.WR{Op: verbs.OpRegister, Region: tool},
		verbs.WR{Op: op, Region: tool, RemoteKey: w.Key, RemoteAddr: w.Base},
		verbs.WR{Op: verbs.OpInvalidate, Region: tool},
		response)
	if err == nil {
		err = near.await()
	}
	switch {
	case err != nil:
	case near.revoked != response.RemoteKey:
		err = errors.New("it did not report the key that a Send invalidated")
	case !far.revokes:
		err = near.do(verbs.WR{Op: verbs.OpInvalidate, Region: subject, Signal: true})
	}
	if err != nil {
		return verbs.Status{}, err
	}
	tool.Finish()
	status := subject.Finish()
	return status, near.Post(nil) // which fails if Finish has ended the link
}
