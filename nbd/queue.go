package nbd

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// requestTimer is how often the driver looks at an unanswered request. It
	// then repeats one that was sent on an earlier socket, and logs any other. Timers
	// are rounded up to whole seconds.
	requestTimer = time.Second

	// What a device has before anyone changes it.
	defaultTimer     = 30 * time.Second
	defaultScheduler = "mq-deadline"
)

// tune sets up the queue of a new device, and returns the scheduler that it had.
// It waits for every pending request, so it is not for a takeover.
//
// A signal can interrupt the driver in the middle of a write that does not fit
// the socket. Under a scheduler, Linux 6.12 then gives the write another tag, and
// takes our reply for that to some other request.
//
// It may fail, as it does where /sys is read-only. The device then needs a
// socket that takes every write, and a takeover waits up to 30 seconds.
func (n node) tune() (scheduler string) {
	choices, _ := n.read("queue/scheduler") // such as "none [mq-deadline]"
	_, scheduler, _ = strings.Cut(choices, "[")
	scheduler, _, _ = strings.Cut(scheduler, "]")
	n.setQueue("none", requestTimer)
	return scheduler
}

// untune undoes tune after a disconnect, which the settings outlive. It leaves a
// device alone that someone has connected since was.
func (n node) untune(was generation, scheduler string) {
	if now, err := n.generation(); err == nil && (now.pid == "" || now.sameConfig(was)) {
		n.setQueue(scheduler, defaultTimer)
	}
}

func (n node) isTuned() bool {
	timer, err := n.number("queue/io_timeout")
	return err == nil && timer == requestTimer.Milliseconds()
}

func (n node) setQueue(scheduler string, timer time.Duration) {
	_ = os.WriteFile(n.sysfs("queue/scheduler"), []byte(scheduler), 0)
	_ = os.WriteFile(n.sysfs("queue/io_timeout"), strconv.AppendInt(nil, timer.Milliseconds(), 10), 0)
}

// hasScheduler opens no file of the queue: that would wait for whoever writes one,
// who waits for our replies.
func (n node) hasScheduler() bool {
	_, err := os.Stat(n.sysfs("queue/iosched"))
	return err == nil
}

// inFlight returns how many reads and writes the driver has begun to send, or 0.
func (n node) inFlight() int {
	var reads, writes int
	text, _ := n.read("inflight")
	_, _ = fmt.Sscan(text, &reads, &writes)
	return reads + writes
}
