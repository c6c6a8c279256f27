package proxy

// A Direction is the way that a frame travels.
type Direction string

// The data of a write travels ToTarget, and that of a read ToInitiator.
const (
	ToTarget    Direction = "to the target"
	ToInitiator Direction = "to the initiator"
)

// A Frame is one DDP segment. Its bytes are valid only during the hook's call.
type Frame struct {
	Dir   Direction
	ULPDU []byte // the DDP header and the payload

	// Data is what the frame has of the data of a READ(16) or WRITE(16), or nil.
	// It starts Offset bytes into the transfer, tuples included, of a command that starts at LBA.
	Data   []byte
	LBA    uint64
	Offset int64
	// Command says that the frame is a READ(16) or WRITE(16) itself, which starts at LBA.
	Command bool
}

// Sizes of the DDP headers (RFC 5041, 4).
const (
	taggedLen   = 14
	untaggedLen = 18
)

func headerLen(ulpdu []byte) int {
	if ulpdu[0]&0x80 != 0 {
		return taggedLen
	}
	return untaggedLen
}

// Flip returns a hook that flips bits in one block whenever it travels in that direction.
// The mask has the bits to flip, and is as long as a block on the wire: its data, then its tuple.
func Flip(dir Direction, lba uint64, mask []byte) Hook {
	return func(f *Frame) {
		if f.Dir != dir || lba < f.LBA {
			return
		}
		start := int64(lba-f.LBA)*int64(len(mask)) - f.Offset
		for i, bits := range mask {
			if at := start + int64(i); at >= 0 && at < int64(len(f.Data)) {
				f.Data[at] ^= bits
			}
		}
	}
}
