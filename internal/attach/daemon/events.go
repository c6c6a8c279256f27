package daemon

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/internal/host/logging"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func (a *attachment) logAttached() {
	r, _ := a.snapshot()
	fields := logrus.Fields{
		"url": r.URL, "device": r.Device, "pid": r.PID, "provider": r.Provider, "pi_type": r.PIType,
		"size": r.Size, "block_size": r.BlockSize, "read_only": r.ReadOnly, "identity": r.Identity,
		"initiator_name": r.InitiatorName, "isid": r.ISID,
		"taken_over": a.predecessor != nil, "frontend": r.Frontend, "pi_from": r.PIFrom,
	}
	if len(a.opts.Portals) > 0 {
		fields["paths"], fields["path_policy"] = 1+len(a.opts.Portals), r.PathPolicy
	}
	if a.opts.Poll {
		fields["poll"] = true
	}
	a.log.WithFields(fields).Info("attached")
	if err := r.CheckTakeover(); err != nil {
		a.log.Warn(err)
	}
	if r.KeyWarning != "" {
		a.log.Warn(r.KeyWarning)
	}
	if vain := r.PinGuestWarning(a.opts); vain != "" {
		a.log.Warn(vain)
	}
	if r.PIFromReason != "" {
		a.log.WithField("reason", r.PIFromReason).Warn("PI starts in iserctl, and not in the application")
	}
	if lowered := a.opts.MemlockNote(r.Depth, r.MaxTransfer); lowered != "" {
		a.log.Warn(lowered)
	}
}

// onEvent runs on the disk's event goroutine, and waits for nothing but the log.
func (a *attachment) onEvent(e lun.Event) {
	if e.Kind == lun.EventReconnected { // a growth may have had to wait
		a.resizer.wake()
	}
	a.logEvent(e)
	if e.Kind == lun.EventReconnected || e.Kind == lun.EventPathChanged {
		a.followKeyWarning()
	}
}

// followKeyWarning is for I/O that has moved to another RDMA device.
func (a *attachment) followKeyWarning() {
	r, disk := a.snapshot()
	if disk == nil || r.State != record.Running {
		return
	}
	if now := disk.Info().KeyWarning; now != r.KeyWarning {
		a.mu.Lock()
		a.record.KeyWarning = now
		a.mu.Unlock()
		if now != "" {
			a.log.Warn(now)
		}
	}
}

// logEvent is the only place where the reason for an I/O error shows: a client
// gets its kind at best.
func (a *attachment) logEvent(e lun.Event) {
	bad, isPI := errors.AsType[*lun.PIError](e.Err)
	switch {
	case e.Kind == lun.EventResized: // logged once the export has the size
	case e.Kind == lun.EventReconnected:
		a.logPath(e).Info("reconnected")
	case e.Kind == lun.EventPIAdded && a.opts.PI == connect.PIOff:
		a.log.Info("the LUN now has PI, which --pi off leaves unused")
	case e.Kind == lun.EventPIAdded && a.opts.VhostSCSI != "": // a guest is not let back in with other PI
		a.log.Warn("the LUN now has PI, but this attachment goes on without it; shut the guest down, and then iserctl restart turns it on")
	case e.Kind == lun.EventPIAdded:
		a.log.Warn("the LUN now has PI, but this attachment goes on without it; iserctl restart turns it on")
	case e.Kind == lun.EventReconnectFailed && errors.Is(e.Err, lun.ErrNoLUN):
		a.log.WithField("portal", e.Portal).WithError(e.Err).Warn("reconnect failed: the LUN is gone from the target; put it back there, or log out")
	case e.Kind == lun.EventReconnectFailed:
		a.log.WithField("portal", e.Portal).WithError(e.Err).Warn("reconnect failed")
	case e.Kind == lun.EventWritesLost:
		a.log.WithError(e.Err).Error("acknowledged writes may be lost, so the next flush will fail")
	case e.Kind == lun.EventSessionContested:
		a.log.WithField("portal", e.Portal).WithError(e.Err).Error("another initiator seems to use this session; " +
			"give one of the two its own --isid or --initiator-name")
	case e.Kind == lun.EventFencedByReset:
		a.log.WithError(e.Err).Warn("a login could not end the sessions of an earlier attachment, so the LUN is reset")
	case e.Kind == lun.EventPathActivated:
		a.log.WithField("portal", e.Portal).Warn("no path was ready, so the target was asked to make this one active")
	case e.Kind == lun.EventKeyLost:
		a.log.WithError(e.Err).Error("reservation key lost; only iserctl reservation register brings it back")
	case e.Kind == lun.EventKeyRefused:
		a.log.WithError(e.Err).Warn("a session has no reservation key, so the first session carries all I/O")
	case e.Kind == lun.EventSpaceLow:
		a.log.Warn("the target is nearly out of space for the thin LUN; add space there, or discard unused blocks")
	case e.Kind == lun.EventGaveUp:
		a.log.WithError(e.Err).Error("I/O fails until the connection is back")
	case e.Kind == lun.EventPathChanged && e.Err != nil:
		a.log.WithFields(logrus.Fields{"portal": e.Portal, "state": e.State.String()}).WithError(e.Err).Warn("path lost")
	case e.Kind == lun.EventPathChanged && e.State == lun.PathActive:
		a.logPath(e).Info("path joins the I/O")
	case e.Kind == lun.EventPathChanged:
		a.logPath(e).WithFields(logrus.Fields{"state": e.State.String(), "access": e.Access.String()}).Info("path is up, or has another access state")
	case e.Planned():
		a.log.WithFields(logrus.Fields{"portal": e.Portal, "reason": e.Err.Error()}).Info("I/O leaves a path")
	case isPI:
		a.log.WithFields(piFields(bad)).Error("PI error")
	case e.Kind == lun.EventConnectionLost:
		a.log.WithField("portal", e.Portal).WithError(e.Err).Error("connection lost")
	case reservation.IsConflict(e.Err):
		a.log.WithError(e.Err).Error("reservation conflict; iserctl reservation show names the holder")
	case errors.Is(e.Err, block.ErrNoSpace):
		a.log.WithError(e.Err).Error("the thin LUN is full")
	default:
		a.log.WithError(e.Err).Error("command failed")
	}
}

// logPath adds the paths that carry I/O now. Under spread, an event's own does not tell that.
func (a *attachment) logPath(e lun.Event) *logrus.Entry {
	entry := a.log.WithField("portal", e.Portal)
	r, disk := a.snapshot()
	if disk == nil || r.PathPolicy != connect.PathSpread {
		return entry
	}
	var active []string
	for _, p := range disk.Paths() {
		if p.State == lun.PathActive {
			active = append(active, p.Portal)
		}
	}
	return entry.WithField("active", strings.Join(active, ","))
}

func piFields(e *lun.PIError) logrus.Fields {
	fields := logrus.Fields{"lba": e.LBA, "field": e.Field, "op": "read", "found_by": "initiator", "where": hopOf(e)}
	if e.Write {
		fields["op"] = "write"
	}
	if e.ByTarget {
		fields["found_by"] = "target"
	}
	if e.HasValues {
		format := "0x%04x"
		if e.Field == pi.FieldRefTag {
			format = "0x%08x"
		}
		fields["expected"], fields["actual"] = fmt.Sprintf(format, e.Expected), fmt.Sprintf(format, e.Actual)
		if e.Actual == 0 && !e.Write {
			fields["note"] = "the tuple may be all zeros, as some targets leave it on blocks never written"
		}
	}
	return fields
}

// hopOf names the stretch of the path between the last check that the block passed and the one that it failed.
func hopOf(e *lun.PIError) string {
	switch {
	case e.OnArrival:
		return "application-to-iserctl"
	case e.Write && !e.ByTarget:
		return "inside-iserctl"
	case e.Write:
		return "iserctl-to-target"
	case e.ByTarget:
		return "medium"
	}
	return "target-to-iserctl"
}

// startLog sets a.log, until stop is called.
func (a *attachment) startLog() (stop func(), err error) {
	log, err := logging.Open(a.files.LogPath(), a.opts.LogFormat, a.console, logrus.Fields{"url": a.opts.URL.String()})
	if err != nil {
		return nil, err
	}
	a.keeper.Add(log.PutBack)
	a.log = log.Logger
	stopTrace := func() {}
	if a.opts.Trace {
		stopTrace = trace.Start(func(l trace.Line) {
			a.log.WithTime(l.Time).WithFields(logrus.Fields{"conn": l.Conn, "line": l.Text}).Debug("trace")
		})
	}
	return func() {
		stopTrace()
		_ = log.Close()
	}, nil
}
