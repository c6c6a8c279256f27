package iser

// Progress is the optional method of an iscsi.Datamover. Only a provider in software
// sees RDMA: a device moves data without a word.
func (c *conn) Progress([]uint32) uint64 {
	if link, ok := c.link.(interface{ Progress() uint64 }); ok {
		return link.Progress()
	}
	return 0
}
