package scsi

import (
	"fmt"
	"math"
)

// Sense says why a command ended with CHECK CONDITION. It is comparable.
type Sense struct {
	Key      SenseKey
	Code     Code
	Deferred bool   // an earlier command failed, and this one did not run
	HasInfo  bool   // Info is valid
	Info     uint64 // for a READ or WRITE, the first LBA that failed
}

// Error gives the sense in words and in numbers, such as
// "aborted command: guard check failed (sense 0b/10/01, information 8)".
func (s Sense) Error() string {
	text := s.Key.String()
	if words := s.Code.words(); words != "" {
		text += ": " + words
	}
	if s.Deferred {
		text = "an earlier command failed: " + text
	}
	text += fmt.Sprintf(" (sense %02x/%02x/%02x", uint8(s.Key), s.Code.ASC(), uint8(s.Code))
	if s.HasInfo {
		text += fmt.Sprintf(", information %d", s.Info)
	}
	return text + ")"
}

// The layout of sense data (SPC-4, 4.5).
const (
	senseFixed      = 0x70 // response codes
	senseDescriptor = 0x72
	senseDeferred   = 0x01 // added to either
	senseValid      = 0x80 // the information field counts
	senseHeaderLen  = 8
	senseFixedLen   = 18
	infoDescLen     = 12 // the information descriptor, type 0
)

// ParseSense decodes fixed or descriptor format. Targets cut sense data short,
// so it needs only the key; a field that is missing stays zero.
func ParseSense(b []byte) (Sense, error) {
	if len(b) < 3 {
		return Sense{}, &ShortError{"sense data", len(b), 3}
	}
	if len(b) >= senseHeaderLen {
		b = b[:min(len(b), senseHeaderLen+int(b[7]))]
	}
	s := Sense{Deferred: b[0]&senseDeferred != 0}
	switch b[0] &^ (senseValid | senseDeferred) {
	case senseFixed:
		var f [senseFixedLen]byte
		copy(f[:], b)
		s.Key, s.Code = SenseKey(f[2]&0x0f), Code(be.Uint16(f[12:]))
		if f[0]&senseValid != 0 && len(b) >= 7 {
			s.HasInfo, s.Info = true, uint64(be.Uint32(f[3:]))
		}
	case senseDescriptor:
		var h [senseHeaderLen]byte
		n := copy(h[:], b)
		s.Key, s.Code = SenseKey(h[1]&0x0f), Code(be.Uint16(h[2:]))
		s.Info, s.HasInfo = findInfo(b[n:])
	default:
		return Sense{}, fmt.Errorf("sense data has the unknown format 0x%02x", b[0])
	}
	return s, nil
}

func findInfo(descs []byte) (uint64, bool) {
	for len(descs) >= infoDescLen {
		n := 2 + int(descs[1])
		if descs[0] == 0 && n == infoDescLen && descs[2]&senseValid != 0 {
			return be.Uint64(descs[4:]), true
		}
		descs = descs[min(n, len(descs)):]
	}
	return 0, false
}

// Append adds s to b, at most 20 bytes. It uses descriptor format if asked to,
// or if Info is too large for fixed format.
func (s Sense) Append(b []byte, descriptor bool) []byte {
	var deferred byte
	if s.Deferred {
		deferred = senseDeferred
	}
	if descriptor || s.HasInfo && s.Info > math.MaxUint32 {
		b = append(b, senseDescriptor|deferred, byte(s.Key), s.Code.ASC(), byte(s.Code), 0, 0, 0)
		if !s.HasInfo {
			return append(b, 0)
		}
		return be.AppendUint64(append(b, infoDescLen, 0, infoDescLen-2, senseValid, 0), s.Info)
	}
	f := [senseFixedLen]byte{0: senseFixed | deferred, 2: byte(s.Key), 7: senseFixedLen - senseHeaderLen}
	if s.HasInfo {
		f[0] |= senseValid
		be.PutUint32(f[3:], uint32(s.Info))
	}
	be.PutUint16(f[12:], uint16(s.Code))
	return append(b, f[:]...)
}
