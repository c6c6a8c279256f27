// Package vhost is the back end of the vhost-user protocol: its messages, the guest's
// memory, split virtqueues and the in-flight region. It knows no kind of device.
//
// The front end is the program that connects, such as QEMU. A [Server] has one at a
// time, gives it a [Session], and runs Session.Serve on a goroutine for each queue.
// That takes chains with [Queue.Next], and any goroutine gives them back with
// [Queue.Complete]. Nothing is allocated on that path.
//
// # Trust
//
// Neither the front end nor the guest is trusted. Each index and descriptor is read
// once and then checked. A breach of the protocol loses the connection.
//
// The file behind the guest's memory may shrink, and touching what is gone raises
// SIGBUS. This package turns that into the loss of the connection. So a device reaches
// that memory through the methods of [Buffer], unless the fields Sealed or Covered of its
// [Queue] allow more.
//
// # Ownership
//
// A chain and its memory are the device's from Next to Complete. A queue stops, and
// memory is unmapped, only when every chain has come back. The next connection is
// not served before then, so nothing of an old one can follow the new one's requests.
//
// Once a connection is lost, Complete tells the guest nothing. The chain stays in the
// in-flight region, and runs again if the front end connects again.
package vhost
