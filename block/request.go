package block

// Op is the operation of a Request.
type Op uint8

// The operations of a Disk.
const (
	OpRead Op = iota
	OpWrite
	OpFlush // makes every write that has completed durable
	OpTrim
	OpWriteZeroes
)

// Request is one operation on whole blocks inside the disk.
type Request struct {
	Op     Op
	FUA    bool   // complete only when the effect is durable
	NoHole bool   // OpWriteZeroes must leave the blocks allocated
	Off    int64  // bytes
	Size   int64  // bytes; len(Buf) for a read or a write, 0 for a flush
	Buf    []byte // borrowed from the Disk
	Owner  Owner
	Tag    uint64 // the owner's own
}

// Owner takes back the requests that it submitted. Its methods may be called
// from any goroutine, several at once, and must not block.
type Owner interface {
	// Complete returns r and its buffer. After an error the buffer holds no data.
	Complete(r *Request, err error)
	// BatchEnd follows the last Complete of a batch. It is the moment to reply.
	BatchEnd()
}
