//go:build !amd64 && !arm64

package sigbus

import "sync/atomic"

// Cover returns nil: this architecture has no handler.
func Cover([]byte, int, *atomic.Uint32) (uncover func()) { return nil }
