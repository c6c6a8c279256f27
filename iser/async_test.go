package iser

import (
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

// asyncMessage is a Send with an Asynchronous Message (RFC 7143, 11.9).
func asyncMessage(event uint8) verbs.WR {
	var h pdu.Header
	h.Reset(pdu.OpAsync, pdu.FlagFinal)
	h.Set(pdu.ITT, pdu.NoTag)
	h[36] = event
	return verbstest.Send(append([]byte{0x10, iserwire.HeaderLen - 1: 0}, h[:]...))
}

func TestAsyncMessageIsNotTakenForAResponse(t *testing.T) {
	const vendorEvent = 255
	task := newHostile(t).run(read(512), func(b iserwire.Header) []verbs.WR {
		return []verbs.WR{asyncMessage(vendorEvent), put(b.Read, 0), asyncMessage(vendorEvent)}
	})
	if task.Err != nil || task.Moved != 512 {
		t.Errorf("Moved = %d, Err = %v", task.Moved, task.Err)
	}
}

func TestAsyncMessageIsActedOn(t *testing.T) {
	task := newHostile(t).run(iscsi.Transfer{}, func(iserwire.Header) []verbs.WR {
		return []verbs.WR{asyncMessage(pdu.AsyncDropSession)}
	})
	if task.Err == nil || !strings.Contains(task.Err.Error(), "announced that it drops") {
		t.Errorf("Err = %v", task.Err)
	}
}
