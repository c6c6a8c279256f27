package nbd

import (
	"encoding/binary"

	"github.com/iserctl/iserctl/block"
)

// The only metadata context, and the flags of its extents.
const (
	allocationNamespace = "base:"
	allocationContext   = allocationNamespace + "allocation"
	allocationID        = 1

	stateHole = 1 << 0
	stateZero = 1 << 1
)

// maxExtents is the most in one reply. The client asks again for the rest.
const maxExtents = 128

// metaContext answers LIST_META_CONTEXT or SET_META_CONTEXT.
func (n *negotiation) metaContext(data []byte) {
	selects := n.option == optSetMetaContext
	if selects {
		n.terms.allocation = false // even if it fails
	}
	name, queries, ok := parseQueries(data)
	switch {
	case !ok:
		n.reply(repErrInvalid, []byte(badLengths))
		return
	case selects && !n.terms.structured:
		n.reply(repErrInvalid, []byte("ask for structured replies first"))
		return
	case len(name) > 0:
		n.reply(repErrUnknown, []byte(onlyExport))
		return
	}
	switch {
	case selects && queries[allocationContext]:
		n.terms.allocation = true
		n.reply(repMetaContext, append(binary.BigEndian.AppendUint32(nil, allocationID), allocationContext...))
	case !selects && (len(queries) == 0 || queries[allocationNamespace] || queries[allocationContext]):
		n.reply(repMetaContext, append(make([]byte, 4), allocationContext...)) // a listed one has no id
	}
	n.reply(repAck, nil)
}

// parseQueries parses the data of those options: a name, then a count and that many strings.
func parseQueries(data []byte) (name []byte, queries map[string]bool, ok bool) {
	if name, data, ok = cutString(data); !ok || len(data) < 4 {
		return nil, nil, false
	}
	queries = map[string]bool{}
	count, data := binary.BigEndian.Uint32(data), data[4:]
	for range count {
		var query []byte
		if query, data, ok = cutString(data); !ok {
			return nil, nil, false
		}
		queries[string(query)] = true
	}
	return name, queries, len(data) == 0
}

// extentRoom is the memory of a block status request. A slot gets it at its first, and keeps it.
type extentRoom struct {
	extents [maxExtents]block.Extent
	reply   [chunkLen + 4 + 8*maxExtents]byte
}

// makeRoom prepares s for OpExtents.
func (s *slot) makeRoom(onlyOne bool) {
	if s.room == nil {
		s.room = new(extentRoom)
	}
	if s.Extents = s.room.extents[:]; onlyOne {
		s.Extents = s.Extents[:1]
	}
}

// encode joins neighbours that are alike. Their sum fits, since it lies within one request.
func (room *extentRoom) encode(cookie uint64, extents []block.Extent) []byte {
	b := binary.BigEndian.AppendUint32(room.reply[:chunkLen], allocationID)
	var size int64
	for i, e := range extents {
		if size += e.Size; i+1 == len(extents) || stateOf(extents[i+1]) != stateOf(e) {
			b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, uint32(size)), stateOf(e))
			size = 0
		}
	}
	appendChunk(b[:0], chunkBlockStatus, cookie, len(b)-chunkLen)
	return b
}

func stateOf(e block.Extent) (state uint32) {
	if e.Hole {
		state |= stateHole
	}
	if e.Zero {
		state |= stateZero
	}
	return state
}
