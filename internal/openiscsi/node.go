package openiscsi

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/chap"
	"github.com/iserctl/iserctl/internal/stack"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/tcp"
)

// Node is one record: a way to a whole target.
type Node struct {
	Path string
	// Options are as a user would give them to login, for LUN 0.
	Options stack.Options
	// Remarks name what does not carry over and what looks wrong, with the file and line.
	Remarks []string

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
func (n *Node) Negotiate(login func(stack.Options) error) error {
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
	command := "iscsiadm -m node -T " + shellWord(n.Options.URL.Target) + " -p " + shellWord(n.portal) + " -o update"
	for _, key := range n.bootKeys {
		command += " -n " + shellWord(key) + " -v manual"
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\w.:/-]+$`)

// shellWord quotes text as one word of printable ASCII.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	var word strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			fmt.Fprintf(&word, `\%03o`, b)
		} else {
			word.WriteByte(b)
		}
	}
	if word.Len() == len(text) {
		return "'" + text + "'"
	}
	return "$'" + word.String() + "'"
}
