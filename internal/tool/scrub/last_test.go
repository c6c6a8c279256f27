package scrub

import (
	"os"
	"testing"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
)

const sampleURL = "iser://192.0.2.7:3260/iqn.2003-01.com.example:disks/0"

// sampleHistory is a copy of what version 1 has stored.
func sampleHistory(t *testing.T) History {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/scrubs-1")); err != nil {
		t.Fatal(err)
	}
	return History(dir)
}

func TestAScrubThatIsCutShortKeepsTheLastResult(t *testing.T) {
	h := sampleHistory(t)
	for _, s := range []Summary{{URL: sampleURL, Blocks: 9, Totals: Totals{Done: 1}}, {URL: sampleURL}, {URL: "iser://mistyped"}} {
		err := h.Note(&s, time.Now(), exit.Timeout)
		if all := h.All(); err != nil || len(all) != 1 || all[0].Code != exit.Timeout || all[0].Complete.Left != 10 || all[0].Complete.Good != 1988 {
			t.Fatalf("after %+v: %+v, %v", s, all, err)
		}
	}
	s := Summary{URL: sampleURL, Blocks: 9, Totals: Totals{Done: 9, Bad: 9}, Complete: true, Repair: &RepairTotals{Mended: 6, Rewritten: 1}}
	err := h.Note(&s, time.Now(), exit.Failure)
	if all := h.All(); err != nil || all[0].Complete.Totals != s.Totals || all[0].Complete.Left != 2 {
		t.Errorf("got %+v, %v", all, err)
	}
}

func TestADamagedRecordIsReplacedAndANewerOneKept(t *testing.T) {
	for text, replaced := range map[string]bool{`{"version": 1, "ur`: true, `{"version": 2, "url": []}`: false} {
		h := History(t.TempDir())
		if err := os.WriteFile(h.path(sampleURL), []byte(text), 0o600); err != nil || h.All() != nil {
			t.Fatal(err, h.All())
		}
		err := h.Note(&Summary{URL: sampleURL, Blocks: 1}, time.Now(), exit.Failure)
		if now, _ := os.ReadFile(h.path(sampleURL)); (err == nil) != replaced || (string(now) != text) != replaced {
			t.Errorf("%s became %s; error %v", text, now, err)
		}
	}
}

func FuzzParseLast(f *testing.F) {
	sample, err := os.ReadFile(History("testdata/scrubs-1").path(sampleURL))
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text []byte) {
		if l, err := parseLast(text); err == nil && (l.Version != lastVersion || l.URL == "") {
			t.Errorf("took %+v", l)
		}
	})
}
