package device

import "github.com/iserctl/iserctl/iscsi/scsi"

// The bits of link.attention, in the order they are reported.
const (
	attentionPowerOn uint32 = 1 << iota
	attentionStart
	attentionReset
	attentionNexusLoss
	attentionCleared
	attentionReleased
	attentionPreempted
	// awaitingProof is no attention. It stays until a command follows the report
	// of the power-on, because the report can be lost with its connection.
	awaitingProof
)

var attentionCodes = [...]scsi.Code{
	scsi.CodePowerOn, scsi.CodeReset, scsi.CodeLUNReset, scsi.CodeNexusLoss,
	scsi.CodeReservationsPreempted, scsi.CodeReservationsReleased, scsi.CodeRegistrationsPreempted,
}

// maxKnown bounds Server.knowsUs, whose keys come from peers. A port that is
// forgotten hears of the power-on again, which errs on the safe side.
const maxKnown = 1 << 14

type portUnit struct {
	port string
	unit *unit
}

// firstAttention says "power on" only if that is what it takes: it makes an
// initiator treat its unflushed writes as lost. The caller holds s.mu.
func (s *Server) firstAttention(key portUnit) uint32 {
	if _, ok := s.knowsUs[key]; ok {
		return attentionNexusLoss
	}
	if key.unit.LostWrites(key.port) {
		return attentionPowerOn | awaitingProof
	}
	return attentionStart | awaitingProof
}

func (s *Server) remember(key portUnit) {
	key.unit.Told(key.port)
	s.mu.Lock()
	defer s.mu.Unlock()
	for old := range s.knowsUs {
		if len(s.knowsUs) < maxKnown {
			break
		}
		delete(s.knowsUs, old)
	}
	s.knowsUs[key] = struct{}{}
}

// takeAttention clears and returns the unit's most urgent attention.
func (n *Nexus) takeAttention(l *link) (scsi.Sense, bool) {
	pending, told, blocks := &l.attention, &l.blocks, l.unit.Blocks()
	if pending.Load() == 0 && told.Load() == blocks && !n.lunsChanged.Load() {
		return scsi.Sense{}, false
	}
	for i, code := range attentionCodes {
		if bit := uint32(1) << i; pending.And(^bit)&bit != 0 {
			return scsi.Sense{Key: scsi.KeyUnitAttention, Code: code}, true
		}
	}
	if pending.And(^awaitingProof)&awaitingProof != 0 {
		n.server.remember(portUnit{n.port, l.unit})
	}
	if old := told.Load(); old < blocks && told.CompareAndSwap(old, blocks) {
		return scsi.Sense{Key: scsi.KeyUnitAttention, Code: scsi.CodeCapacityChanged}, true
	}
	if n.lunsChanged.Swap(false) {
		return scsi.Sense{Key: scsi.KeyUnitAttention, Code: scsi.CodeReportedLUNsChanged}, true
	}
	return scsi.Sense{}, false
}
