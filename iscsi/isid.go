package iscsi

import "crypto/rand"

// RandomISID returns an ISID of the random format (RFC 7143, 11.12.5), for a
// session that must end no other and that no later login has to fence.
func RandomISID() [6]byte {
	isid := [6]byte{0: 0x80}
	rand.Read(isid[1:])
	return isid
}
