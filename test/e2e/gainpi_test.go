package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestALUNThatGainsPIIsLoggedOnceAndARestartUsesIt(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	g := r.StartLastingTarget(harness.Format{BlockSize: 512}, 1<<20)
	a, data := r.LoginSocket(g.URL), harness.Random(1, 4096)
	disk := a.Open()
	for range 2 {
		g.Stop()
		g = r.Serve(g.File, harness.DefaultFormat, "--listen", g.Portal(), "--protect")
		disk.Write(0, data)
	}
	if got := r.List()[0].PIType; got != 0 {
		t.Errorf("PI type %d before the restart", got)
	}
	r.Must("restart", a.Device)
	disk.Expect(0, data)
	if got := a.Stats().PIBlocksVerified; got != 8 {
		t.Errorf("%d blocks were verified after the restart", got)
	}
	log, err := os.ReadFile(a.LogFile)
	must(t, err)
	if strings.Count(string(log), "iserctl restart turns it on") != 1 {
		t.Errorf("the log has:\n%s", log)
	}
	a.Logout()
}
