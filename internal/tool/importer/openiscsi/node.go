package openiscsi

import (
	"errors"

	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
)

// Node is one record: a way to a whole target.
type Node struct {
	Path string
	// Options are as a user would give them to login, for LUN 0.
	Options connect.Options
	// Remarks name what does not carry over and what looks wrong, with the file and line.
	Remarks []string
	// Binds says that open-iscsi keeps to the interface. It does so only for its own TCP.
	Binds bool

	portal   string   // as iscsiadm knows it
	bootKeys []string // those that make open-iscsi log in at boot
	// A record can list what it would settle for, where a URL names one thing.
	laterAlgorithms          []chap.Algorithm
	headerIsWish, dataIsWish bool
}

// AtBoot reports whether open-iscsi logs in at boot.
func (n *Node) AtBoot() bool { return len(n.bootKeys) > 0 }

// Negotiate calls login with n.Options, and again with each next best choice of
// digests and CHAP algorithm that the record allows while the target declines them.
// It leaves n.Options as they were for the last call, and returns that call's error.
func (n *Node) Negotiate(login func(connect.Options) error) error {
	u := &n.Options.URL
	for {
		err := login(n.Options)
		switch declined := errors.Is(err, tcp.ErrDigestDeclined); {
		case errors.Is(err, iscsi.ErrNoCHAPHash) && len(n.laterAlgorithms) > 0:
			u.Auth, n.laterAlgorithms = n.laterAlgorithms[0], n.laterAlgorithms[1:]
		case declined && u.DataDigest && n.dataIsWish:
			u.DataDigest = false
		case declined && u.HeaderDigest && n.headerIsWish:
			u.HeaderDigest, u.DataDigest = false, u.DataDigest || n.dataIsWish // it may have declined only the header's
		default:
			return err
		}
	}
}

// ManualCommand returns the shell command after which open-iscsi no longer logs in at boot.
func (n *Node) ManualCommand() string {
	words := []string{"iscsiadm", "-m", "node", "-T", n.Options.URL.Target, "-p", n.portal, "-o", "update"}
	for _, key := range n.bootKeys {
		words = append(words, "-n", key, "-v", "manual")
	}
	return shell.Command(words...)
}
