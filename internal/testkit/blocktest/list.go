// Package blocktest checks a block.Disk with scatter lists and tuples of every shape.
package blocktest

import (
	"math/rand/v2"

	"github.com/iserctl/iserctl/block"
)

// Room returns how much memory Scatter needs for n bytes.
func Room(n int) int { return n + maxSkipped + maxTrailing + maxCuts*maxGap }

const maxSkipped, maxTrailing, maxCuts, maxGap = 700, 100, 200, 3

// Scatter returns a list for n bytes, whose segments lie in memory out of order and
// with gaps. They may be empty and end anywhere, and there may be bytes before and
// behind those n.
func Scatter(random *rand.Rand, memory []byte, n int) block.List {
	l := block.List{Offset: random.IntN(2) * random.IntN(maxSkipped)}
	left := l.Offset + n + random.IntN(2)*random.IntN(maxTrailing)
	unit := []int{1, 1, 8, 512, 4096}[random.IntN(5)]
	longest := 1 + (left>>random.IntN(8))/unit
	for left > 0 {
		size := min(left, unit*random.IntN(longest+1))
		if len(l.Segments) == maxCuts-1 {
			size = left
		}
		gap := random.IntN(maxGap + 1)
		if left -= size; random.IntN(2) == 0 {
			l.Segments, memory = append(l.Segments, memory[:size]), memory[size+gap:]
		} else {
			l.Segments, memory = append(l.Segments, memory[len(memory)-size:]), memory[:len(memory)-size-gap]
		}
	}
	return l
}

// each calls f with the pieces of the first n bytes of l, and their places.
func each(l block.List, n int, f func(piece []byte, at int)) {
	at := -l.Offset
	for _, b := range l.Segments {
		if from, to := max(-at, 0), min(len(b), n-at); from < to {
			f(b[from:to], at+from)
		}
		at += len(b)
	}
}

// Fill copies data to l.
func Fill(l block.List, data []byte) {
	each(l, len(data), func(piece []byte, at int) { copy(piece, data[at:]) })
}

// Gather returns the first n bytes of l.
func Gather(l block.List, n int) []byte {
	data := make([]byte, n)
	each(l, n, func(piece []byte, at int) { copy(data[at:], piece) })
	return data
}
