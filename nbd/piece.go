package nbd

// pieceLen is how much of a slow client's data is kept outside the Disk's memory, in each direction.
const pieceLen = 256 << 10

// piece returns *spare, which it makes at the first call, with room for whole blocks.
func (c *conn) piece(spare *[]byte) []byte {
	if *spare == nil {
		block := c.disk.Geometry().BlockSize
		*spare = make([]byte, max(pieceLen/block, 1)*block)
	}
	return *spare
}

// movePiece reads or writes piece, and has the Disk's memory only while the Disk works.
func (c *conn) movePiece(req Request, piece []byte) error {
	buf, err := c.lender.borrow(c.open, len(piece))
	if err != nil {
		return err
	}
	defer c.disk.Return(buf)
	if req.Op == OpWrite {
		copy(buf, piece)
	}
	if err = runNow(c.disk, req, buf); err == nil && req.Op == OpRead {
		copy(piece, buf)
	}
	return err
}

// runNow has the Disk run req on buf, and waits for that.
func runNow(disk Disk, req Request, buf []byte) error {
	done := make(waiter, 1)
	req.Size, req.Buf, req.Owner = int64(len(buf)), buf, done
	disk.Submit(&req)
	disk.Kick()
	return <-done
}

// waiter is the Owner of one request.
type waiter chan error

func (w waiter) Complete(_ *Request, err error) { w <- err }
func (w waiter) BatchEnd()                      {}
