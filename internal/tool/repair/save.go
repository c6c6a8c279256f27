package repair

import (
	"bufio"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

const saveVersion = 1

// saveHeader is the first line of a Save's file, and savedBlock each further one.
// docs/files.md describes the format. Fields may be added, but never change their meaning.
type saveHeader struct {
	Version   int       `json:"version"`
	Time      time.Time `json:"time"`
	URL       string    `json:"url"`
	Identity  string    `json:"identity"`
	Serial    string    `json:"serial"`
	BlockSize int       `json:"block_size"`
	PIType    pi.Type   `json:"pi_type"`
}

type savedBlock struct {
	LBA   uint64 `json:"lba"`
	Tuple string `json:"tuple"` // in hex
	Data  []byte `json:"data"`
}

// Save keeps the bytes that one repair replaces, in a new file that it makes for the first of them.
type Save struct {
	dir    string
	header saveHeader
	file   *os.File
}

// NewSave makes dir if need be, and fails now if no file could be made there later.
func NewSave(dir, url string, info lun.Info) (*Save, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = safefile.OS{}.MakeDir(dir)
	}
	if err == nil {
		err = unix.Access(dir+"/.", unix.W_OK)
	}
	if err != nil {
		return nil, fmt.Errorf("the replaced bytes cannot be saved in %s: %w; give --save-dir another folder", dir, err)
	}
	return &Save{dir: dir, header: saveHeader{
		Version: saveVersion, Time: time.Now().UTC().Truncate(time.Second), URL: url,
		Identity: info.Identity, Serial: info.Serial, BlockSize: info.BlockSize, PIType: info.PIType,
	}}, nil
}

// Path returns that of the file, or "" while there is none.
func (s *Save) Path() string {
	if s.file == nil {
		return ""
	}
	return s.file.Name()
}

// add returns once the bad bytes of patches are durable.
func (s *Save) add(patches []patch) error {
	if len(patches) == 0 {
		return nil
	}
	if err := s.write(patches); err != nil {
		return fmt.Errorf("save the bytes that the repair would replace: %w; give --save-dir another folder", err)
	}
	return nil
}

func (s *Save) write(patches []patch) (err error) {
	isNew := s.file == nil
	if isNew {
		if s.file, err = os.CreateTemp(s.dir, s.header.Time.Format("repair-20060102T150405Z")+"-*.jsonl"); err != nil {
			return err
		}
	}
	out := bufio.NewWriter(s.file) // which keeps its first error for Flush
	lines, size := json.NewEncoder(out), s.header.BlockSize
	if isNew {
		_ = lines.Encode(s.header)
	}
	for _, p := range patches {
		for i := range len(p.Bad) / size {
			_ = lines.Encode(savedBlock{p.LBA + uint64(i), hex.EncodeToString(p.Tuples[i*pi.TupleLen:][:pi.TupleLen]), p.Bad[i*size:][:size]})
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil || !isNew {
		return err
	}
	return safefile.OS{}.SyncDir(s.file.Name())
}

// Close cannot lose anything: add has made it all durable.
func (s *Save) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
