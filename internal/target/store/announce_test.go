package store

import (
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/diskimage"
	"github.com/iserctl/iserctl/pi"
)

// logOf opens and closes a LUN.
func logOf(t *testing.T, path string, o Options) *transcript {
	t.Helper()
	log := new(transcript)
	check(t, open(t, path, log.listen(o)).Close())
	return log
}

func TestLogSaysCreatedAndGrownOnce(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		path := memoryPath(t)
		logOf(t, path, Options{Size: 4096, PIType: &piType}).expect(t, "created "+path+", a blank disk of 4KiB")
		logOf(t, path, Options{Size: 8192}).expect(t, "grown from 4KiB to 8KiB")
		check(t, os.Truncate(path, 1<<20))
		logOf(t, path, Options{}).expect(t, "grown from 8KiB to 1MiB")
		if log := logOf(t, path, Options{Size: 1 << 20}); log.String() != "" {
			t.Errorf("with no news, the log says %s", log)
		}
	}
}

func TestLogSaysWhatAnAdoptedImageLacks(t *testing.T) {
	raw := snapshot{"disk.img": noise(4096)}
	logOf(t, raw.restore(t), Options{}).expect(t, "warning: adopted", "none of its 8 blocks is protected", "--protect")
	logOf(t, raw.restore(t), Options{PIType: new(pi.None)}).expect(t, "adopted", "without PI; --protect")
	raw["disk.img.protection"] = ones(64)
	logOf(t, raw.restore(t), Options{}).expect(t, "adopted", "with the tuples in")
}

func TestImageThatIsNotRawGetsAWarningAtEachStart(t *testing.T) {
	path := snapshot{"disk.img": append([]byte("QFI\xfb\x00\x00\x00\x03"), make([]byte, 1016)...)}.restore(t)
	for range 2 {
		logOf(t, path, Options{}).expect(t, "warning: "+path+" looks like a qcow2 image")
	}
	refuse(t, snapshot{"disk.img": contents(t, path)[:528]}.restore(t), Options{}, "looks like a qcow2 image")
	patch(t, path, 0, []byte("raw"))
	if log := logOf(t, path, Options{}); strings.Contains(log.String(), "looks like") {
		t.Errorf("of a raw image, the log says %s", log)
	}
}

func FuzzImageFormat(f *testing.F) {
	f.Add([]byte("KDMV"))
	f.Fuzz(func(t *testing.T, head []byte) {
		if name := diskimage.Format(head); name != "" && len(head) < 4 {
			t.Errorf("%q is %s", head, name)
		}
	})
}
