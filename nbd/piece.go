package nbd

import "github.com/iserctl/iserctl/block"

// pieceLen is how much of a slow client's data is kept outside the Disk's memory, in each direction.
const pieceLen = 256 << 10

// piece returns *spare, which it makes at the first call, with room for whole blocks.
func (c *conn) piece(spare *[]byte) []byte {
	if *spare == nil {
		blockSize := c.disk.Geometry().BlockSize
		*spare = make([]byte, max(pieceLen/blockSize, 1)*blockSize)
	}
	return *spare
}

// movePiece reads or writes piece, and has the Disk's memory only while the Disk works.
func (c *conn) movePiece(req block.Request, piece []byte) error {
	buf, err := c.lender.borrow(c.open, len(piece))
	if err != nil {
		return err
	}
	defer c.disk.Return(buf)
	if req.Op == block.OpWrite {
		copy(buf, piece)
	}
	if err = runNow(c.disk, req, buf); err == nil && req.Op == block.OpRead {
		copy(piece, buf)
	}
	return err
}

// runNow has the Disk run req on buf, and waits for that.
func runNow(disk block.Disk, req block.Request, buf []byte) error {
	req.Size, req.Buf = int64(len(buf)), buf
	return block.Do(disk, req)
}
