package store

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/pi"
)

// A format version covers all the files. Add one for any change that an older
// program would misread.
const (
	versionDense  = 1
	versionSparse = 2 // the same, with a sparse tuple file
	newestVersion = versionSparse
)

// maxMetaLen is far above any real meta file, in bytes.
const maxMetaLen = 64 << 10

// ID is a LUN's random identifier.
type ID [16]byte

// String returns 32 hex digits.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// format is what the meta file fixes for the life of a LUN.
type format struct {
	blockSize int
	piType    pi.Type
	id        ID
	sparse    bool // the tuple file
}

// metaFile is the JSON form of a format.
type metaFile struct {
	Version   int    `json:"version"`
	BlockSize int    `json:"block_size"`
	PIType    *int   `json:"pi_type"` // a missing type must not read as "no PI"
	ID        string `json:"id"`
}

func validBlockSize(n int) bool { return n == 512 || n == 4096 }

func (f format) encode() ([]byte, error) {
	version := versionDense
	if f.sparse {
		version = versionSparse
	}
	b, err := json.MarshalIndent(metaFile{version, f.blockSize, new(int(f.piType)), f.id.String()}, "", "  ")
	return append(b, '\n'), err
}

// newerError reports a format version above ours.
type newerError int

func (e newerError) Error() string {
	return fmt.Sprintf("has format version %d, and this iserctl knows only up to %d; serve it with a newer iserctl",
		int(e), newestVersion)
}

func parseMeta(b []byte) (format, error) {
	b = bytes.TrimPrefix(b, []byte("\ufeff"))
	// The version comes first, as a newer one may give other keys other types.
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(b, &head); err != nil {
		return format{}, err
	}
	if head.Version > newestVersion {
		return format{}, newerError(head.Version)
	}
	var m metaFile
	dec := json.NewDecoder(bytes.NewReader(b))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&m); err != nil {
		return format{}, err
	}
	id, err := hex.DecodeString(m.ID)
	switch {
	case m.Version < versionDense:
		return format{}, errors.New("it has no format version")
	case !validBlockSize(m.BlockSize):
		return format{}, errors.New("block_size is not 512 or 4096")
	case m.PIType == nil || *m.PIType < 0 || *m.PIType > int(pi.Type3):
		return format{}, errors.New("pi_type is not 0, 1, 2 or 3")
	case err != nil || len(id) != len(ID{}):
		return format{}, errors.New("id is not 32 hex digits")
	}
	return format{m.BlockSize, pi.Type(*m.PIType), ID(id), m.Version == versionSparse}, nil
}
