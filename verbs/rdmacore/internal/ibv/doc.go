// Package ibv binds libibverbs, librdmacm and libmlx5, which it loads at run
// time. It has all of the provider's cgo and none of its policy. Without cgo it
// is empty.
//
// No call waits in C for a peer, except where it says so: descriptors sit in
// Go's poller. No object may be used during or after its Close.
package ibv
