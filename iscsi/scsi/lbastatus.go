package scsi

// Allocation is the provisioning status of a run of blocks. A value that has no
// name here is mapped, unknown or reserved.
type Allocation uint8

// The provisioning statuses (SBC-3, 5.7.2.2).
const (
	Mapped      Allocation = 0 // or not known
	Deallocated Allocation = 1
	Anchored    Allocation = 2 // unmapped, with its room kept
)

// LBAStatus is one descriptor of the data of GET LBA STATUS.
type LBAStatus struct {
	Range
	Allocation Allocation
}

const (
	lbaStatusHeaderLen = 8
	lbaStatusLen       = 16
)

// LBAStatusLen returns the bytes of GET LBA STATUS data with so many descriptors.
func LBAStatusLen(descriptors int) int { return lbaStatusHeaderLen + descriptors*lbaStatusLen }

// GetLBAStatus builds a GET LBA STATUS(16) for up to n bytes about the blocks from lba on.
func GetLBAStatus(lba uint64, n uint32) CDB {
	c := newCDB(OpServiceActionIn16)
	c.b[1] = 0x12
	be.PutUint64(c.b[2:], lba)
	be.PutUint32(c.b[10:], n)
	return c
}

// AppendLBAStatus adds the data of a GET LBA STATUS to b.
func AppendLBAStatus(b []byte, runs ...LBAStatus) []byte {
	b = be.AppendUint64(b, uint64(LBAStatusLen(len(runs))-4)<<32)
	for _, r := range runs {
		b = append(be.AppendUint32(be.AppendUint64(b, r.LBA), r.Blocks), byte(r.Allocation), 0, 0, 0)
	}
	return b
}

// ParseLBAStatus adds to runs the descriptors that b holds whole. It is usual for a
// target to have more than were asked for. Nothing says that they fit together.
func ParseLBAStatus(runs []LBAStatus, b []byte) []LBAStatus {
	if len(b) < lbaStatusHeaderLen {
		return runs
	}
	end := int(min(uint64(be.Uint32(b))+4, uint64(len(b))))
	for at := lbaStatusHeaderLen; at+lbaStatusLen <= end; at += lbaStatusLen {
		runs = append(runs, LBAStatus{Range{be.Uint64(b[at:]), be.Uint32(b[at+8:])}, Allocation(b[at+12] & 0x0f)})
	}
	return runs
}
