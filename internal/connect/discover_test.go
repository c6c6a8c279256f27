package connect

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/iscsi"
)

func TestPlanVisitsEachPathOnceAndKeepsATargetsTextHarmless(t *testing.T) {
	d := Discovery{Options: optionsFor(t, "iscsi://u%hunter2@h:860?data_digest=crc32c")}
	visits, problems := d.plan([]iscsi.Target{
		{Name: "a", Addresses: []string{"g,1", "G:3260,2", "\x1b[2J,1", "0.0.0.0:1,1"}},
		{Name: "b\x1b[2J $(x)/0?\n"},
		{Name: "\xff\x1b"},
	})
	var got []string
	for _, v := range visits {
		got = append(got, strings.TrimSuffix(v.url.Shareable(), "/0?data_digest=crc32c"))
	}
	if want := "[iscsi://g:3260/a iscsi://h:1/a iscsi://h:860/b%1B%5B2J%20%24%28x%29%2F0%3F%0A]"; fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if text := fmt.Sprint(problems); len(problems) != 2 || printable.Line(text) != text {
		t.Errorf("the problems are %q", text)
	}
}

func TestDeadPortalIsGivenUpAfterAFewTargetsWithOneProblem(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var connections atomic.Int32
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.Add(1)
			conn.Close()
		}
	}()
	o := optionsFor(t, "iscsi://"+listener.Addr().String()+"/t/0")
	o.Provider = ProviderTCP
	s := survey{options: o, portal: o.URL.Portal}
	for range 100 {
		s.visits = append(s.visits, &visit{url: o.URL})
	}
	if err := s.run(t.Context()); err != nil || len(s.problems) != 1 || connections.Load() != loginsAtOnce {
		t.Errorf("after %d connections: %v, %v", connections.Load(), s.problems, err)
	}
}
