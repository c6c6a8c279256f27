// Package clienttest runs a target inside the process, for tests and examples.
// It is to package client what httptest is to net/http, and needs neither root
// nor an RDMA adapter.
package clienttest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

const (
	name        = "iqn.2026-01.io.github.iserctl:clienttest"
	anyPort     = "127.0.0.1:0"
	defaultSize = 64 << 20
)

// Options describes a Target. The zero value is a disk of 64 MiB, in blocks of
// 512 bytes with PI type 1, that is open to any initiator on this machine.
type Options struct {
	Size      int64   // bytes, a multiple of the block size
	BlockSize int     // 512 or 4096
	PIType    pi.Type // 0 means pi.Type1
	NoPI      bool    // the disk has no protection information

	// User and Secret, if set, are what an initiator must prove with CHAP.
	User, Secret string
	// TargetUser and TargetSecret are what the target proves in turn, if it is asked.
	TargetUser, TargetSecret string
}

// Target serves one disk as LUN 0, on two loopback ports. The disk starts as
// zeros, and lives in a temporary folder.
type Target struct {
	// URL names the disk over iSER, and TCPURL over plain iSCSI. They hold no secret.
	URL, TCPURL string
	// Portal and TCPPortal are the "host:port" of each. Portal speaks iWARP, as
	// package verbs/iwarp does.
	Portal, TCPPortal string
	// Name is the target's iSCSI name.
	Name string

	lun   *store.LUN
	close func() error
}

// NewTarget starts a Target, which the caller must Close. o may be nil. Like
// httptest.NewServer, it panics if it cannot.
func NewTarget(o *Options) *Target {
	t, err := start(cmp.Or(o, &Options{}))
	if err != nil {
		panic(fmt.Errorf("clienttest: %w", err))
	}
	return t
}

func start(o *Options) (*Target, error) {
	format, err := o.format()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "clienttest-")
	if err != nil {
		return nil, err
	}
	lun, err := store.Open(filepath.Join(dir, "disk.img"), format)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	server, err := target.Start(target.Config{
		Name: name, LUNs: []*store.LUN{lun}, CHAP: o.secrets(),
		Provider: iwarp.Provider{}, Listen: anyPort, TCPListen: anyPort,
	})
	if err != nil {
		return nil, errors.Join(err, lun.Close(), os.RemoveAll(dir))
	}
	t := &Target{Name: name, Portal: server.Addr().String(), TCPPortal: server.TCPAddr().String(), lun: lun}
	t.URL, t.TCPURL = "iser://"+t.Portal+"/"+name+"/0", "iscsi://"+t.TCPPortal+"/"+name+"/0"
	t.close = sync.OnceValue(func() error { return errors.Join(server.Close(), lun.Close(), os.RemoveAll(dir)) })
	return t, nil
}

func (o *Options) format() (store.Options, error) {
	piType := cmp.Or(o.PIType, pi.Type1)
	if o.NoPI {
		piType = pi.None
	}
	f := store.Options{Size: cmp.Or(o.Size, defaultSize), BlockSize: cmp.Or(o.BlockSize, 512), PIType: &piType}
	switch {
	case f.BlockSize != 512 && f.BlockSize != 4096:
		return f, fmt.Errorf("BlockSize is 512 or 4096, not %d", f.BlockSize)
	case f.Size < 0 || f.Size%int64(f.BlockSize) != 0:
		return f, fmt.Errorf("a Size of %d is not whole blocks of %d", f.Size, f.BlockSize)
	case o.PIType > pi.Type3:
		return f, fmt.Errorf("PIType is 1, 2 or 3, not %d", o.PIType)
	case o.NoPI && o.PIType != pi.None:
		return f, errors.New("NoPI and PIType contradict each other")
	}
	return f, nil
}

func (o *Options) secrets() chap.File {
	f := chap.File{Target: chap.Credentials{User: o.TargetUser, Secret: chap.NewSecret(o.TargetSecret)}}
	if user := (chap.Credentials{User: o.User, Secret: chap.NewSecret(o.Secret)}); user.IsSet() {
		f.Users = []chap.Credentials{user}
	}
	return f
}

// Corrupt flips one bit of the block at lba on the medium, and leaves its tuple
// as it is. If the block has been written, reading it then fails its PI check
// until it is written again. No write to the block may be under way.
func (t *Target) Corrupt(lba uint64) error {
	if !t.lun.Holds(lba, 1) {
		return fmt.Errorf("a disk of %d blocks has no LBA %d", t.lun.Blocks(), lba)
	}
	image, err := os.OpenFile(t.lun.Path(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	b, off := make([]byte, 1), int64(lba)*int64(t.lun.BlockSize())
	if _, err = image.ReadAt(b, off); err == nil {
		b[0] ^= 1
		_, err = image.WriteAt(b, off)
	}
	return errors.Join(err, image.Close())
}

// Close drops every connection, ends the Target's goroutines and removes its
// files. It may be repeated. Close the disks first: one that has lost its target
// waits for it to come back.
func (t *Target) Close() error { return t.close() }
