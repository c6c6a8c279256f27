package e2e

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestClientThatTakesNoReplyHoldsUpNoOther(t *testing.T) {
	const reads, size = 200, 1 << 20
	r := harness.New(t)
	a := r.LoginSocket(r.StartTarget(harness.DefaultFormat, size).URL)
	disk, data := a.Open(), harness.Random(1, size)
	disk.Write(0, data)

	deaf, err := net.Dial("unix", a.Device)
	if err != nil {
		t.Fatal(err)
	}
	defer deaf.Close()
	_ = deaf.SetDeadline(time.Now().Add(harness.Patience))
	// The client's flags, NBD_OPT_EXPORT_NAME, and reads at offset 0 with cookie 0.
	read := binary.BigEndian.AppendUint32(append([]byte("\x25\x60\x95\x13"), make([]byte, 20)...), size)
	if _, err := deaf.Write(append([]byte("\x00\x00\x00\x03IHAVEOPT\x00\x00\x00\x01\x00\x00\x00\x00"), bytes.Repeat(read, reads)...)); err != nil {
		t.Fatal(err)
	}
	var blocks int64
	harness.Await(t, "its replies to fill the buffers", func() bool {
		before := blocks
		time.Sleep(200 * time.Millisecond)
		blocks = a.Stats().PIBlocksVerified
		return blocks >= 48<<20/512 && blocks == before
	})

	start := time.Now()
	disk.Expect(0, data)
	harness.CheckDeadline(t, "another client's read", time.Second, time.Since(start))

	// It has lost nothing by that. The first replies stand for the rest.
	got := make([]byte, 16+size)
	_, err = io.ReadFull(deaf, got[:18+10]) // the greeting and the export
	for i := 0; err == nil && i < 12; i++ {
		if _, err = io.ReadFull(deaf, got); err == nil && !bytes.Equal(got[4:], append(make([]byte, 12), data...)) {
			t.Fatalf("reply %d is wrong; it begins with %x", i, got[:32])
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}
