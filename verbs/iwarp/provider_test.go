package iwarp

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
)

const loopback = "127.0.0.1:0"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) { verbstest.Run(t, Provider{}, loopback) }
