package e2e

import (
	"bytes"
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/tgttest"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

const withDigests = "?header_digest=crc32c&data_digest=crc32c"

func TestFioVerifiesOverTCPOnTGT(t *testing.T) {
	harness.Need(t, "fio")
	const size = 64 << 20
	for digest, options := range map[string]string{"None": "", "CRC32C": withDigests} {
		t.Run(digest, func(t *testing.T) {
			t.Parallel()
			r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, size))
			tgt.Set("HeaderDigest", digest)
			tgt.Set("DataDigest", digest)
			r.LoginSocket(tgt.URL(1)+options).VerifyWithFio(512, size)
		})
	}
}

func TestADeclinedDigestFailsTheLogin(t *testing.T) {
	t.Parallel()
	r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
	r.Refused(19, "its DataDigest is not CRC32C", "login", tgt.URL(1)+"?data_digest=crc32c", "--nbd-socket", r.Path("nbd.sock"))
}

func TestAnISERPortalIsNotTakenForATCPOne(t *testing.T) {
	t.Parallel()
	r := harness.New(t)
	url := strings.Replace(r.StartTarget(harness.DefaultFormat, 1<<20).URL, "iser:", "iscsi:", 1)
	r.Refused(4, "an iSER portal needs iser://", "login", url, "--nbd-socket", r.Path("nbd.sock"))
}

func TestEachDigestCatchesAFlippedBit(t *testing.T) {
	const (
		reserved = 2 // a byte of a Data-In's header that nothing else looks at
		data     = 1000
	)
	for _, tc := range []struct {
		key, options string
		at           int
		log          string
	}{
		{"HeaderDigest", "?header_digest=crc32c", reserved, "header"},
		{"DataDigest", "?data_digest=crc32c", data, "data"},
		{"", "", data, ""}, // without a digest the damage gets through
	} {
		t.Run(cmp.Or(tc.key, "neither"), func(t *testing.T) {
			t.Parallel()
			r, tgt := harness.New(t), tgttest.Start(t, tgttest.Disk(t, 1<<20))
			if tc.key != "" {
				tgt.Set(tc.key, "CRC32C")
			}
			relay := proxy.StartTCP(t, tgt.Addr, tc.key == "HeaderDigest", tc.key == "DataDigest")
			a := r.LoginSocket(strings.Replace(tgt.URL(1), tgt.Addr, relay.Addr(), 1) + tc.options)
			disk, want := a.Open(), harness.Random(1, 4096)
			disk.Write(0, want)

			relay.FlipInNextDataIn(tc.at)
			if tc.key == "" {
				want[data-48] ^= 1
			}
			// A read may fail while the connection is replaced, but none may return other data.
			harness.Await(t, "a read to succeed", func() bool {
				got, err := disk.TryRead(0, len(want))
				if err == nil && !bytes.Equal(got, want) {
					t.Fatal("a read returned wrong data")
				}
				return err == nil
			})
			harness.Await(t, "the log to name the digest", func() bool {
				log, _ := os.ReadFile(a.LogFile)
				return tc.key == "" || bytes.Contains(log, []byte("a "+tc.log+" digest is wrong"))
			})
		})
	}
}
