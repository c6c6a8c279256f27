package iwarp

import "encoding/binary"

// A peer may require a marker at every 512th byte of our stream, which points back to
// the start of its FPDU (RFC 5044, 4.3). We never require them of a peer.
const (
	markerLen    = 4
	markerPeriod = 512
)

// unmarked returns the longest FPDU that fits n bytes, wherever its markers fall.
func (w *socketWriter) unmarked(n int) int {
	if w.markers {
		return n&^3 - markerLen*((n+markerPeriod-1)/markerPeriod)
	}
	return n &^ 3
}

// toMarker returns how many bytes lie between buf[at] and the next marker.
func (w *socketWriter) toMarker(at int) int {
	return (markerPeriod - (w.origin+at)%markerPeriod) % markerPeriod
}

// marked returns the bytes that an FPDU of n takes up at buf[at]. A marker between
// two FPDUs belongs to the second.
func (w *socketWriter) marked(at, n int) int {
	const between = markerPeriod - markerLen
	if !w.markers {
		return n
	}
	return n + markerLen*((n-w.toMarker(at)+between-1)/between)
}

// insertMarkers spreads the FPDU of n bytes at buf[at] around its markers, from its end.
func (w *socketWriter) insertMarkers(at, n int) {
	fpdu, first := w.buf[at:], w.toMarker(at)
	length := bit(first == 0, uint16(markerLen)) // where the length field ends up
	for count := (w.marked(at, n) - n) / markerLen; count > 0; count-- {
		marker := first + (count-1)*markerPeriod
		from := marker - (count-1)*markerLen
		copy(fpdu[marker+markerLen:], fpdu[from:n])
		binary.BigEndian.PutUint32(fpdu[marker:], uint32(max(marker-int(length), 0)))
		n = from
	}
}
