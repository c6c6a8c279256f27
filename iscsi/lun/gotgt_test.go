package lun_test

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

// gotgt answers WRITE SAME with GOOD and writes nothing (bsPerformCommand), as the scripted
// device does. Programs that embed it set their own vendor, but not the serial number (InquiryPage0x80).
func TestZerosAreWrittenWhereWriteSameOnlyPretends(t *testing.T) {
	for vendor, serial := range map[string]string{"GOSTOR": "other", "EMBEDDER": "gotgt-1000"} {
		dev := newDevice()
		dev.vendor, dev.piType = vendor, pi.None
		dev.stored[9] = bytes.Repeat([]byte{7}, 512)
		dev.intercept = func(r *request) (answer, bool) {
			return answer{Data: append([]byte{0, 0x80, 0, byte(len(serial))}, serial...)}, r.CDB[0] == 0x12 && r.CDB[2] == 0x80
		}
		must(t, <-open(t, dev).zero(7, 8))
		dev.set(func() {
			if !bytes.Equal(dev.stored[9][:512], make([]byte, 512)) {
				t.Errorf("%s: the old data is still there", vendor)
			}
		})
	}
}
