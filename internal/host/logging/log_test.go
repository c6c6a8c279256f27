package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/sirupsen/logrus"
	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestJSONLogHasWordsForCodesAndKeepsNumbers(t *testing.T) {
	var out bytes.Buffer
	New(&out, JSON).WithFields(logrus.Fields{"lba": uint64(7), "field": pi.FieldGuard}).WithError(errors.New("a\n\u009b\xff")).Error("PI error")
	var got map[string]any
	must(t, json.Unmarshal(out.Bytes(), &got))
	_, err := time.Parse(time.RFC3339, got["time"].(string))
	must(t, err)
	delete(got, "time")
	want := map[string]any{"level": "error", "msg": "PI error", "lba": 7.0, "field": "guard", "error": `a\n\u009b\xff`}
	if !maps.Equal(got, want) || strings.Count(out.String(), "\n") != 1 {
		t.Errorf("got %s", &out)
	}
}

func TestJournalEntryHasAPriorityFieldsAndAReadableMessage(t *testing.T) {
	e := &logrus.Entry{Level: logrus.WarnLevel, Message: "path lost", Data: logrus.Fields{"portal": "a\x1b", "error": errors.New("b c\nPRIORITY=0")}}
	message, priority, fields := journalEntry(e, logrus.Fields{"url": "u"})
	want := map[string]string{
		"SYSLOG_IDENTIFIER": "iserctl", "ISERCTL_MSG": "path lost", "ISERCTL_URL": "u",
		"ISERCTL_PORTAL": `a\x1b`, "ISERCTL_ERROR": `b c\nPRIORITY=0`,
	}
	if message != `path lost error="b c\nPRIORITY=0" portal=a\x1b` || priority != journal.PriWarning || !maps.Equal(fields, want) {
		t.Errorf("got %s, priority %d, fields %q", message, priority, fields)
	}
}

func TestInheritedJournalStreamIsNotOurs(t *testing.T) {
	for _, value := range []string{"", "0:0", "rubbish"} {
		if t.Setenv("JOURNAL_STREAM", value); isJournal(os.Stderr) {
			t.Errorf("%q passes for the journal", value)
		}
	}
}

// relayed returns a log, and the number of its entries that a reader has had, by
// message. The reader waits for resume. Entries that were left out count as "lost".
func relayed(resume <-chan struct{}) (*logrus.Logger, *relay, map[string]uint64) {
	seen := map[string]uint64{}
	r := startRelay(func(e *logrus.Entry) {
		<-resume
		if n, ok := e.Data["count"].(uint64); ok {
			seen["lost"] += n
		} else {
			seen[e.Message]++
		}
	})
	log := New(io.Discard, Text)
	log.AddHook(r)
	return log, r, seen
}

func TestFloodIsBoundedAndHidesNoOtherError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		close(resume)
		log, r, seen := relayed(resume)
		defer r.stop()
		const seconds, perSecond = 8, 500
		for range seconds {
			for range perSecond {
				log.Error("PI error")
			}
			log.Error("connection lost")
			time.Sleep(time.Second)
		}
		time.Sleep(lossDelay)
		synctest.Wait()
		const passed = floodBurst + seconds - 1
		if want := map[string]uint64{"PI error": passed, "connection lost": seconds, "lost": seconds*perSecond - passed}; !maps.Equal(seen, want) {
			t.Errorf("got %v, want %v", seen, want)
		}
	})
}

func TestErrorsThatAllDifferTakeBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := startRelay(func(*logrus.Entry) {})
		defer r.stop()
		for lba := range 2 * maxFloods {
			must(t, r.Fire(&logrus.Entry{Level: logrus.ErrorLevel, Message: fmt.Sprint("PI error at ", lba)}))
			synctest.Wait()
		}
		if len(r.floods) > maxFloods {
			t.Errorf("%d messages are followed", len(r.floods))
		}
	})
}

func TestStalledReaderHoldsUpNothingAndATraceLeavesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		log, r, seen := relayed(resume)
		log.Info("attached")
		synctest.Wait()
		start := time.Now()
		for range relayBacklog {
			log.Debug("trace")
		}
		for range relayBacklog {
			log.Info("reconnected")
		}
		if r.stop(); time.Since(start) != relayGrace {
			t.Errorf("it took %v", time.Since(start))
		}
		close(resume)
		synctest.Wait()
		if want := map[string]uint64{"attached": 1, "trace": relayBacklog / 2, "reconnected": relayBacklog / 2, "lost": relayBacklog}; !maps.Equal(seen, want) {
			t.Errorf("got %v, want %v", seen, want)
		}
	})
}

func TestLogIsBoundedAndKeepsTheNewestLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log, err := openLog(path)
	must(t, err)
	const lineLen, lines = 4000, 3 * maxLogHalf / 4000
	for i := range lines {
		_, err := fmt.Fprintf(log, "%*d\n", lineLen-1, i)
		must(t, err)
	}
	must(t, log.Close())
	older, err := os.ReadFile(path + OlderSuffix)
	must(t, err)
	newer, err := os.ReadFile(path)
	must(t, err)
	kept := strings.Fields(string(older) + string(newer))
	if size := len(kept) * lineLen; size < maxLogHalf || size > 2*maxLogHalf {
		t.Fatalf("the log holds %d bytes", size)
	}
	if first, last := kept[0], kept[len(kept)-1]; first != fmt.Sprint(lines-len(kept)) || last != fmt.Sprint(lines-1) {
		t.Errorf("the log has %d lines, from %s to %s", len(kept), first, last)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
