package verbs_test

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/iwarp"
)

// inbox is a Handler that passes on the messages, and is closed with its connection.
type inbox chan string

func (in inbox) Received(msg []byte, _ verbs.Key) error { in <- string(msg); return nil }
func (inbox) Completed(uint64)                          {}
func (inbox) BatchEnd()                                 {}
func (in inbox) Closed(error)                           { close(in) }

// establish takes an Endpoint, resolved or accepted, through the other two steps.
func establish(end verbs.Endpoint, err error) (verbs.Conn, inbox) {
	if err != nil {
		panic(err)
	}
	in := make(inbox, 1) // room for all that comes, since a Handler must not block
	conn, err := end.Open(verbs.Config{SendQueue: 4, Receives: 1, SendLen: 64, ReceiveLen: 64}, in)
	if err == nil {
		_, err = conn.Establish(context.Background(), verbs.Params{IRD: 1, ORD: 1})
	}
	if err != nil {
		panic(err)
	}
	return conn, in
}

// One end sends a message to the other. Any Provider would do.
func Example() {
	var provider verbs.Provider = iwarp.Provider{}
	listener, err := provider.Listen("127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	go func() {
		conn, _ := establish(provider.Resolve(context.Background(), listener.Addr().String()))
		err := conn.Post([]verbs.WR{{Op: verbs.OpSend, Local: [][]byte{[]byte("hello")}}})
		conn.Kick()
		conn.Close(err)
	}()

	_, in := establish(listener.Accept())
	for msg := range in {
		fmt.Println(msg)
	}
	// Output: hello
}
