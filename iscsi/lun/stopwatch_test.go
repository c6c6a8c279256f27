package lun

import (
	"fmt"
	"testing"

	"github.com/iserctl/iserctl/block"
)

// BenchmarkStopwatch gives all that timing adds to one request.
func BenchmarkStopwatch(b *testing.B) {
	for _, size := range []int{1, 32} {
		b.Run(fmt.Sprint("batch of ", size), func(b *testing.B) {
			w, batch := new(stopwatch), make([]job, size)
			read := &block.Request{Op: block.OpRead}
			for b.Loop() {
				for i := range batch {
					batch[i].req, batch[i].started = read, w.start()
				}
				w.inBatch = false
				w.tick()
				for i := range batch {
					w.stop(&batch[i])
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*size), "ns/request")
		})
	}
}
