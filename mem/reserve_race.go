//go:build race

package mem

// reserve uses the Go heap, the only memory that the race detector watches.
func reserve(size int) ([]byte, error) { return make([]byte, size), nil }

func unreserve([]byte) error { return nil }
