package connect

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// isidRandom begins an ISID of the random format (RFC 7143, 11.12.5). open-iscsi,
// whose initiator name we share, uses the OUI format and so never collides with it.
const isidRandom = 0x80

// generatedName is the initiator name of a machine that has none configured.
func generatedName() string {
	return fmt.Sprintf("%s%x", NamePrefix, machineHash("initiator name")[:8])
}

var madeUpName = regexp.MustCompile(`^` + regexp.QuoteMeta(NamePrefix) + `[0-9a-f]{16}$`)

// IsMadeUpName reports whether name is the one that some machine gets if it has none configured.
func IsMadeUpName(name string) bool { return madeUpName.MatchString(name) }

// ParseISID reads 12 hex digits. They may have 0x in front, or colons between them.
func ParseISID(text string) ([6]byte, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
	b, err := hex.DecodeString(strings.ReplaceAll(digits, ":", ""))
	if err != nil || len(b) != 6 || [6]byte(b) == [6]byte{} {
		return [6]byte{}, errors.New("an ISID is 12 hex digits, not all zero, such as 80a1b2c30000")
	}
	return [6]byte(b), nil
}

func (o *Options) resolveISID() error {
	if o.ISID == "" {
		return nil
	}
	isid, err := ParseISID(o.ISID)
	if err != nil {
		return errorf(BadInput, "%s: %w", termISID, err)
	}
	o.ISID = hex.EncodeToString(isid[:])
	return nil
}

// ISID returns the session identifier for u. It is the same after a restart or
// a reboot, so that a login replaces the session that was left behind.
//
// A login also ends any live session with its ISID (RFC 7143, 6.3.5), so scope
// must name something within which u has one session at a time, such as the
// folder that holds its lock.
func ISID(scope string, u URL) [6]byte {
	isid := [6]byte{0: isidRandom}
	copy(isid[1:], machineHash("ISID", scope, u.Key()))
	return isid
}

// machineHash derives a value from the machine's identity without giving that
// away, as machine-id(5) asks.
func machineHash(purpose ...string) []byte {
	h := hmac.New(sha256.New, machineID())
	h.Write([]byte("iserctl\x00" + strings.Join(purpose, "\x00")))
	return h.Sum(nil)
}

func machineID() []byte {
	for _, path := range []string{"/etc/machine-id", "/var/lib/dbus/machine-id"} {
		content, _ := os.ReadFile(path)
		if id := bytes.TrimSpace(content); len(id) == 32 { // else missing, empty or "uninitialized"
			return id
		}
	}
	host, _ := os.Hostname() // uname(2) cannot fail
	return []byte(host)
}
