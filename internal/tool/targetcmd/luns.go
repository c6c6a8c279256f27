package targetcmd

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// lunSet is the LUNs of a target. The slices run in parallel.
type lunSet struct {
	numbers []int
	paths   []string
	open    []*store.LUN
}

var numberedLUN = regexp.MustCompile(`(?s)^(-?\d+)=(.*)`)

// parseLUNs takes each --lun: N=FILE, or a FILE that follows the one before it.
func parseLUNs(args []string) (s lunSet, err error) {
	if len(args) == 0 {
		return s, exit.Errorf(exit.BadArgument, "there is nothing to serve; give --lun FILE")
	}
	number := 0
	for _, arg := range args {
		path := arg
		if m := numberedLUN.FindStringSubmatch(arg); m != nil {
			number, err = strconv.Atoi(m[1])
			path = m[2]
		}
		switch _, ok := scsi.NewLUN(number); {
		case err != nil || !ok:
			return s, exit.Errorf(exit.BadArgument, "--lun %q: a LUN's number is from 0 to %d", arg, scsi.MaxLUNNumber)
		case slices.Contains(s.numbers, number):
			return s, exit.Errorf(exit.BadArgument, "--lun %q: LUN %d is taken; choose another with --lun N=FILE", arg, number)
		case path == "":
			return s, exit.Errorf(exit.BadArgument, "--lun %q names no file", arg)
		}
		s.numbers, s.paths = append(s.numbers, number), append(s.paths, path)
		number++
	}
	return s, nil
}

// openAll needs a close even if it fails.
func (s *lunSet) openAll(o store.Options, log target.Log) error {
	access := ""
	if o.ReadOnly {
		access = ", read-only"
	}
	for i, path := range s.paths {
		o.Logf = func(format string, args ...any) { log.Infof("LUN %d: %s", s.numbers[i], fmt.Sprintf(format, args...)) }
		o.Warnf = func(format string, args ...any) { log.Warnf("LUN %d: %s", s.numbers[i], fmt.Sprintf(format, args...)) }
		lun, err := store.Open(path, o)
		if err != nil {
			return err
		}
		s.open = append(s.open, lun)
		log.Infof("LUN %d is %s: %v in blocks of %d, PI type %d%s",
			s.numbers[i], path, sizeOf(lun), lun.BlockSize(), lun.PIType(), access)
	}
	return nil
}

// grow takes up the images' new sizes. A LUN that cannot is served as it was.
func (s *lunSet) grow(log target.Log) {
	for i, lun := range s.open {
		switch grew, err := lun.Grow(); {
		case err != nil:
			log.Errorf("LUN %d stays at %v: %v", s.numbers[i], sizeOf(lun), err)
		case grew:
			log.Infof("LUN %d has grown to %v", s.numbers[i], sizeOf(lun))
		default:
			log.Infof("LUN %d is still %v", s.numbers[i], sizeOf(lun))
		}
	}
}

func (s *lunSet) close() (err error) {
	for _, lun := range s.open {
		err = errors.Join(err, lun.Close())
	}
	return err
}

func sizeOf(lun *store.LUN) size.Bytes {
	return size.Bytes(int64(lun.Blocks()) * int64(lun.BlockSize()))
}
