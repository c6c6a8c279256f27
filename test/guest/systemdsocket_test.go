//go:build guest

package guest

import (
	"bytes"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestGuestSystemdSocketKeepsItsClientsThroughRestarts(t *testing.T) {
	s := newSystem(t)
	socket := s.must("iserctl", "login", s.target.URL, "--nbd-socket", "/run/vm1.sock", "--socket-owner", "nobody:disk", "--socket-mode", "660", "--persist")
	c, err := nbdclient.Dial(socket)
	check(t, err)
	defer c.Close()
	load := harness.StartLoad(t, 2, func(worker, round int) error {
		data, back, off := harness.Random(byte(round), 8192), make([]byte, 8192), int64(worker)*8192
		_, err := c.WriteAt(data, off)
		if _, readErr := c.ReadAt(back, off); err == nil && !bytes.Equal(back, data) {
			err = errors.Join(errors.New("a read has missed a write"), readErr)
		}
		return err
	})
	unit := s.unit()
	for _, restart := range [][]string{{"iserctl", "restart", socket}, {"systemctl", "restart", unit}} {
		s.must(restart[0], restart[1:]...)
		load.AwaitProgress()
	}
	_, err = load.Stop()
	check(t, err)
	s.expectUnit(unit, "NRestarts=0", "NFileDescriptorStore=0")
	if access := s.must("stat", "-c", "%U:%G %a", socket); access != "nobody:disk 660" {
		t.Errorf("the socket has %s", access)
	}
	s.must("iserctl", "logout", socket)
}
