package iscsi

// Announce names long-lived memory that Transfers will lie in, if the Datamover has a
// method of this name. That may save a copy. With pin, all of its pages may be locked, so
// none may be replaced. It must stay mapped until withdraw has returned or the session has
// ended. withdraw may wait for a device, and no Task may use the memory by then.
func (s *Session) Announce(memory []byte, pin bool) (withdraw func()) {
	if m, ok := s.mover.(interface{ Announce([]byte, bool) func() }); ok {
		return m.Announce(memory, pin)
	}
	return func() {}
}
