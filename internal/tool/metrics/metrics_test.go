package metrics

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/histogram"
	"github.com/iserctl/iserctl/internal/tool/scrub"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns what scrapes a server of samples.
func serve(t *testing.T, samples func(context.Context) ([]attach.Sample, error), history scrub.History) func() (status int, body string) {
	l, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- Serve(t.Context(), l, samples, history) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	client := http.Client{Transport: new(http.Transport)}
	return func() (int, string) {
		response, err := client.Get("http://" + l.Addr().String()) // which leads to Path
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
}

// expect checks that a scrape of samples is well formed and has these lines.
func expect(t *testing.T, samples []attach.Sample, lines ...string) (body string) {
	t.Helper()
	return expectWith(t, samples, "", lines...)
}

func expectWith(t *testing.T, samples []attach.Sample, history scrub.History, lines ...string) (body string) {
	t.Helper()
	_, body = serve(t, func(context.Context) ([]attach.Sample, error) { return samples, nil }, history)()
	if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("problems %v, error %v", problems, err)
	}
	for _, line := range lines {
		if !strings.Contains(body, "\n"+line+"\n") {
			t.Errorf("there is no line %s in\n%s", line, body)
		}
	}
	return body
}

var status = record.Status{Device: "d", URL: "u", State: record.Running, BlockSize: 512, Size: 4096}

func TestEachCounterHasItsSeries(t *testing.T) {
	s := attach.Sample{Status: status, Answered: true, Stats: counter.Stats{
		Reads: 1, Writes: 2, Flushes: 3, ReadBytes: 4, WriteBytes: 5, Errors: 6, Retries: 7, Reconnects: 8, PIErrors: 9,
		PIBlocksVerified: 10, PIBlocksUnchecked: 11, PIBlocksFailed: 12, InFlight: 13, DroppedEvents: 14,
		Registrations: 21, RemoteInvalidations: 22, LocalInvalidations: 23, CopiedBytes: 24, DirectBytes: 25,
	}}
	s.Paths = []record.Path{{Portal: "a", State: "active"}, {Portal: "b", State: "down"}, {Portal: "c", State: "ready"}}
	lines := []string{
		`iserctl_path_up{device="d",portal="a",url="u"} 1`, `iserctl_path_active{device="d",portal="a",url="u"} 1`,
		`iserctl_path_up{device="d",portal="b",url="u"} 0`, `iserctl_path_active{device="d",portal="b",url="u"} 0`,
		`iserctl_path_up{device="d",portal="c",url="u"} 1`, `iserctl_path_active{device="d",portal="c",url="u"} 0`,
	}
	for pair := range strings.FieldsSeq(`reads_total=1 writes_total=2 flushes_total=3 read_bytes_total=4 write_bytes_total=5
		errors_total=6 retries_total=7 reconnects_total=8 pi_errors_total=9 pi_blocks_verified_total=10 pi_blocks_unchecked_total=11
		pi_blocks_failed_total=12 in_flight=13 dropped_events_total=14 size_bytes=4096 up=1
		registrations_total=21 remote_invalidations_total=22 local_invalidations_total=23 copied_bytes_total=24 direct_bytes_total=25`) {
		lines = append(lines, "iserctl_"+strings.Replace(pair, "=", `{device="d",url="u"} `, 1))
	}
	if body := expect(t, []attach.Sample{s}, lines...); strings.Contains(body, "_seconds") {
		t.Errorf("a process that keeps no times has some:\n%s", body)
	}
}

func TestBucketsAreCumulative(t *testing.T) {
	const us = time.Microsecond
	s := attach.Sample{Status: status, Answered: true, Timing: control.Timing{
		Started: time.Unix(77, 0), PendingSeconds: 1.5,
		Write: histogram.Snapshot{Counts: map[time.Duration]uint64{32 * us: 1, 34 * us: 2, time.Hour: 4}, Seconds: 9},
	}}
	const name, labels = "iserctl_request_duration_seconds", `{device="d",op="write",url="u"`
	expect(t, []attach.Sample{s},
		name+"_bucket"+labels+`,le="1.6e-05"} 0`, name+"_bucket"+labels+`,le="3.2e-05"} 1`, name+"_bucket"+labels+`,le="6.4e-05"} 3`,
		name+"_bucket"+labels+`,le="134.217728"} 3`, name+"_bucket"+labels+`,le="+Inf"} 7`, name+"_sum"+labels+`} 9`,
		`iserctl_start_time_seconds{device="d",url="u"} 77`, `iserctl_pending_seconds_total{device="d",url="u"} 1.5`)
}

func TestLabelsStayText(t *testing.T) {
	s := attach.Sample{Status: status}
	s.Device, s.Serial = `/a "b" 100%s\`, "x\"} 1\nforged 1\xff\x1b"
	expect(t, []attach.Sample{s},
		`iserctl_attachment_info{device="/a \"b\" 100%s\\",identity="",pi_type="0",provider="",serial="x\"} 1\\nforged 1\\xff\\x1b",url="u"} 1`)
}

func TestAttachmentsWithoutARecordAreToldApart(t *testing.T) {
	lost := func(log string) attach.Sample {
		return attach.Sample{Status: record.Status{State: record.Dead, Log: log}}
	}
	if body := expect(t, []attach.Sample{lost("a"), lost("b")}); strings.Count(body, `state="dead",url=""} 1`) != 2 {
		t.Errorf("got\n%s", body)
	}
}

func TestUnreadableFolderFailsTheScrape(t *testing.T) {
	status, body := serve(t, func(context.Context) ([]attach.Sample, error) { return nil, errors.New("not yours") }, "")()
	if status != http.StatusInternalServerError || !strings.Contains(body, "not yours") {
		t.Errorf("got %d: %s", status, body)
	}
}

func TestScrapesBeyondTheLimitAreTurnedAway(t *testing.T) {
	entered, release := make(chan struct{}, maxScrapes+1), make(chan struct{})
	scrape := serve(t, func(context.Context) ([]attach.Sample, error) {
		entered <- struct{}{}
		<-release
		return nil, nil
	}, "")
	var admitted sync.WaitGroup
	for range maxScrapes {
		admitted.Go(func() {
			if status, body := scrape(); status != http.StatusOK {
				t.Errorf("got %d: %s", status, body)
			}
		})
		<-entered
	}
	if status, body := scrape(); status != http.StatusServiceUnavailable {
		t.Errorf("got %d: %s", status, body)
	}
	close(release)
	admitted.Wait()
}

func TestTheLastScrubHasItsSeriesWithoutAnAttachment(t *testing.T) {
	const url = `url="iser://192.0.2.7:3260/iqn.2003-01.com.example:disks/0"`
	var lines []string
	for pair := range strings.FieldsSeq(`last_run_time_seconds=1.7986032e+09 last_exit_code=4 last_complete_time_seconds=1.7960112e+09
		duration_seconds=61.5 bad_blocks=10 hole_blocks=2000 unprotected_allocated_blocks=8`) {
		name, value, _ := strings.Cut(pair, "=")
		lines = append(lines, "iserctl_scrub_"+name+"{"+url+"} "+value)
	}
	expectWith(t, nil, "../scrub/testdata/scrubs-1", append(lines, `iserctl_scrub_blocks{`+url+`,verdict="good"} 1988`,
		`iserctl_scrub_blocks{`+url+`,verdict="unprotected"} 2008`, `iserctl_scrub_blocks{`+url+`,verdict="bad"} 100`)...)
}
