package iser

import (
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/verbs"
)

type movingLink struct{ verbs.Conn }

func (movingLink) Progress() uint64 { return 7 }

func TestProgressIsThatOfAProviderWhichSeesIt(t *testing.T) {
	_, m := dialSpy(t, roomy, iscsi.Keys{})
	c := m.(*conn)
	blind := c.Progress(nil)
	if c.link = (movingLink{c.link}); blind != 0 || c.Progress(nil) != 7 {
		t.Errorf("got %d, and then %d", blind, c.Progress(nil))
	}
}
