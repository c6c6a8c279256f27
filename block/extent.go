package block

// Extent is a run of blocks that are allocated alike. With neither flag it is data,
// which is also what a Disk says when it does not know.
type Extent struct {
	Size int64 // bytes
	Hole bool  // the blocks take no room in the storage
	Zero bool  // the storage promises that they read as zeros
}

// Extents runs OpExtents on q and waits for it, like [Do]. It returns the part of
// room that it filled.
func Extents(q Queue, off, size int64, room []Extent) ([]Extent, error) {
	r := Request{Op: OpExtents, Off: off, Size: size, Extents: room}
	if err := <-start(q, &r); err != nil {
		return nil, err
	}
	return r.Extents, nil
}
