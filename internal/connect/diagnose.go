package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// probeDelay is how late an RDMA connection must be to look suspicious.
	probeDelay   = time.Second
	probeTimeout = 2 * time.Second
)

var errPlainISCSI = errors.New("the portal speaks plain iSCSI over TCP, not iSER")

// diagnosingDialer names the commonest mistake with the iwarp provider, which is
// to aim it at a TCP portal. An MPA request is shorter than an iSCSI header, so
// such a portal waits for the rest and looks like a dead one.
type diagnosingDialer struct {
	iscsi.Dialer
	initiator, bind string
}

func (d diagnosingDialer) At(addr string) iscsi.Dialer {
	return diagnosingDialer{d.Dialer.At(addr), d.initiator, d.bind}
}

func (d diagnosingDialer) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	var prober sync.WaitGroup
	defer prober.Wait()
	caller := ctx
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	closedOnUs := make(chan struct{})
	prober.Go(func() {
		select {
		case <-ctx.Done():
			return
		case <-closedOnUs:
		case <-time.After(probeDelay):
		}
		// The probe outlasts a dial that succeeds: soft iWARP loses its listener to a peer that hangs up before it is accepted.
		if speaksISCSI(caller, d.String(), d.initiator, d.bind) {
			cancel(errPlainISCSI)
		}
	})

	mover, err := d.Dialer.Dial(ctx, want, up)
	if errors.Is(err, verbs.ErrNotRDMA) {
		close(closedOnUs)
		prober.Wait()
	}
	if err != nil && errors.Is(context.Cause(ctx), errPlainISCSI) {
		return nil, fmt.Errorf("connect to %s: %w", d, errPlainISCSI)
	}
	return mover, err
}

// speaksISCSI reports whether addr answers the first PDU of a discovery login.
// The login goes no further, so it makes no session and ends none.
func speaksISCSI(ctx context.Context, addr, initiator, bind string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := sock.Dial(ctx, net.Dialer{}, "tcp", addr, bind)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	var keys pdu.Text
	keys.Add("InitiatorName", initiator)
	keys.Add("SessionType", "Discovery")
	keys.Add("AuthMethod", "None")
	text := keys.Bytes()
	var h pdu.Header
	h.Reset(pdu.OpLogin, 0)
	h.SetImmediate()
	h.SetDataLen(len(text))
	(&pdu.Login{Current: pdu.StageSecurity, ISID: [6]byte{0: isidRandom}}).Encode(&h)
	if _, err := (&net.Buffers{h[:], text, make([]byte, pdu.Pad(len(text)))}).WriteTo(conn); err != nil {
		return false
	}
	_, err = io.ReadFull(conn, h[:])
	return err == nil && h.Opcode() == pdu.OpLoginResponse
}
