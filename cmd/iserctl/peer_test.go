package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
)

var behaviours = map[string]func(net.Conn){
	"silent": func(c net.Conn) { _, _ = io.Copy(io.Discard, c) },
	"hangup": func(net.Conn) {},
	"banner": func(c net.Conn) {
		_, _ = io.WriteString(c, "SSH-2.0-\x1b[2Jsomething else entirely\r\n")
		_, _ = io.Copy(io.Discard, c)
	},
	// A TCP portal waits for a whole header, and answers a login (RFC 7143, 11.13).
	"iscsi": func(c net.Conn) { answerLogin(c, nil) },
	// A stricter one hangs up at the first byte that is not a login's.
	"strict-iscsi": func(c net.Conn) {
		first := make([]byte, 1)
		if _, err := c.Read(first); err == nil && first[0] == 0x43 {
			answerLogin(c, first)
		}
	},
}

func answerLogin(c net.Conn, first []byte) {
	header := make([]byte, 48)
	if _, err := io.ReadFull(io.MultiReader(bytes.NewReader(first), c), header); err == nil && header[0] == 0x43 {
		_, _ = c.Write([]byte{0: 0x23, 47: 0})
		_, _ = io.Copy(io.Discard, c)
	}
}

// peer BEHAVIOUR puts the address of a loopback server in $PEER. It notes each
// connection in peer.log. The behaviour "closed" is a port that refuses.
func peer(ts *testscript.TestScript, args []string) {
	if args[0] == "closed" {
		closedPort(ts)
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	log, err := os.Create(ts.MkAbs("peer.log"))
	ts.Check(err)
	ts.Defer(func() { _ = errors.Join(listener.Close(), log.Close()) })
	ts.Setenv("PEER", listener.Addr().String())
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			fmt.Fprintln(log, "connected")
			go func() {
				defer conn.Close()
				behaviours[args[0]](conn)
			}()
		}
	}()
}

// closedPort binds a port without listening, so that only a server that asks for
// it by number can get it.
func closedPort(ts *testscript.TestScript) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	ts.Check(err)
	ts.Defer(func() { _ = unix.Close(fd) })
	ts.Check(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	ts.Check(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	addr, err := unix.Getsockname(fd)
	ts.Check(err)
	ts.Setenv("PEER", "127.0.0.1:"+strconv.Itoa(addr.(*unix.SockaddrInet4).Port))
}

// write SOCKET TEXT [EPERM] fills the first 4 KiB of a disk with the text.
func writeBlock(ts *testscript.TestScript, args []string) {
	withDisk(ts, args, func(c *nbdclient.Client, block []byte) error {
		_, err := c.WriteAt(block, 0)
		return err
	})
}

// read SOCKET TEXT [EIO] checks for what write wrote.
func readBlock(ts *testscript.TestScript, args []string) {
	withDisk(ts, args, func(c *nbdclient.Client, want []byte) error {
		got := make([]byte, len(want))
		_, err := c.ReadAt(got, 0)
		if err == nil && !bytes.Equal(got, want) {
			ts.Fatalf("read %.20q...", got)
		}
		return err
	})
}

func withDisk(ts *testscript.TestScript, args []string, use func(*nbdclient.Client, []byte) error) {
	// The script's folder may be too deep for a socket address.
	dir, err := os.Open(ts.MkAbs("."))
	ts.Check(err)
	defer dir.Close()
	client, err := nbdclient.Dial(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), args[0]))
	ts.Check(err)
	defer client.Close()
	err = use(client, bytes.Repeat([]byte(args[1]), 4096)[:4096])
	if len(args) < 3 {
		ts.Check(err)
	} else if errno, _ := errors.AsType[syscall.Errno](err); unix.ErrnoName(errno) != args[2] {
		ts.Fatalf("error %v, want %s", err, args[2])
	}
}
