package block

// Geometry is the shape of a Disk and what it can do.
type Geometry struct {
	Size        int64 // bytes
	BlockSize   int   // bytes in a logical block
	ReadOnly    bool
	Trim        bool // OpTrim works
	WriteZeroes bool // OpWriteZeroes works
}
