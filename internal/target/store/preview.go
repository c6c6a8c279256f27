package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// Preview is what Open would do.
type Preview struct {
	Creates bool // the image is missing or empty
	Alters  bool // an existing LUN grows or gets PI, which cannot be taken back
}

// Look finds most of what Open would refuse, and changes nothing. The Preview is
// good beside an error too, as far as it got.
func Look(path string, o Options) (Preview, error) {
	p, err := look(path, o)
	return Preview{
		Creates: p.fs != nil && p.device == nil && p.imageSize <= 0 && p.metaLen == absent,
		Alters:  p.metaLen != absent && (p.convertTo != pi.None || p.size > p.imageSize),
	}, err
}

func look(path string, o Options) (plan, error) {
	if o.FS == nil {
		o.FS = vfs.OS
	}
	o.Warnf = func(string, ...any) {} // Open will say it
	// When a writer closes a device, udev probes it again, and may hand it to LVM or md.
	reading := o
	reading.ReadOnly = true
	device, s, err := openDevice(path, reading)
	if err == nil {
		defer device.Close()
		size, err := device.Size()
		if err != nil {
			return plan{}, fileError("stat", device, err)
		}
		return makePlan(s, size, o)
	} else if !errors.Is(err, vfs.ErrNotDevice) {
		return plan{}, err
	}
	if s, err = locateImage(path, o); err != nil {
		return plan{}, err
	}
	size, err := fileSize(o.FS, s.imagePath)
	if err != nil {
		return plan{}, err
	}
	return makePlan(s, size, o)
}

// CheckPlace returns why Open could not create an image at path, if that shows without trying.
func CheckPlace(path string) error {
	resolved, err := vfs.OS.Resolve(path)
	if err != nil {
		return err
	}
	if _, err := os.Stat(resolved); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := refuseMissingDevice(resolved); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Dir(resolved)); err != nil {
		return noFolderError(err)
	}
	return nil
}
