package lun

// Registration is a Disk's key for persistent reservations. A target knows a key by
// the session that registered it, and the Disk gives it to each of its other sessions.
type Registration struct {
	// Key is 0 if the Disk knows of none, or has seen it preempted.
	Key uint64
	// Former is a key that some session may still have, and is to lose.
	Former uint64
	// Persist and AllTargetPorts are the APTPL and ALL_TG_PT that Key was registered with.
	Persist, AllTargetPorts bool
	// Holds says that this Disk took the reservation, and not another host with the same key.
	Holds bool
	// Copied says that more than one session has had the key, so that one may have it that is not in use.
	Copied bool
}
