package vhost

import "time"

// SetRegionTime changes how long a chain waits for a region that was removed.
func SetRegionTime(d time.Duration) (restore func()) {
	before := regionTime
	regionTime = d
	return func() { regionTime = before }
}
