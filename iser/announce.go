package iser

import "github.com/iserctl/iserctl/verbs"

// Announce is for iscsi.Session.Announce.
func (c *conn) Announce(memory []byte, pin bool) (withdraw func()) {
	if link, ok := c.link.(verbs.Announcer); ok {
		return link.Announce(memory, pin)
	}
	return func() {}
}
