package trace

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// wire reads hexadecimal words.
func wire(text string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return b
}

// header pads what wire reads.
func header(text string) *pdu.Header {
	h := new(pdu.Header)
	copy(h[:], wire(text))
	return h
}

// The bytes follow the figures of RFC 7143, section 11.
func TestPDUsAreDecoded(t *testing.T) {
	const fromUs, fromTarget = " itt=0x7 cmdsn=1 expstatsn=2", " statsn=1 expcmdsn=2 maxcmdsn=3"
	control := func(h string, data []byte) string { return describe(header(h), data, new(keyStream)) }
	attention := wire("70 00 06 00000000 0a 00000000 2a09 00000000")
	for _, tc := range [][2]string{
		{control("43810000 00000000 80010203 04050000 00000007 00000000 00000001 00000002", []byte("A=b c\x00D=\x1b\xff\x00e f=\x00")),
			"Login Request" + fromUs + ` isid=800102030405 tsih=0 stage=security next=operational A="b c" D="\x1b\xff" "e f"=`},
		{control("23040000 00000000 80010203 04050009 00000007 00000000 00000001 00000002 00000003 02030000", nil),
			"Login Response itt=0x7" + fromTarget + ` isid=800102030405 tsih=9 stage=operational status="target not found (status class 2, detail 3)"`},
		{control("20800000 00000004 00000000 00000000 ffffffff 00000005 00000001 00000002 00000003", []byte("ping")),
			"NOP-In" + fromTarget + " ttt=0x5"},
		{control("42810000 00000000 00030000 00000000 00000007 00000006 00000001 00000002", nil),
			"Task Management Request" + fromUs + " lun=3 function=abort-task task=0x6"},
		{control("2280ff00 00000000 00000000 00000000 00000007 00000000 00000001 00000002 00000003", nil),
			"Task Management Response itt=0x7" + fromTarget + " response=255"},
		{control("32800000 00000000 00000000 00000000 ffffffff 00000000 00000001 00000002 00000003 01000000", nil),
			"Asynchronous Message" + fromTarget + " event=log-out"},
		{control("3f800400 00000030 00000000 00000000 ffffffff 00000000 00000001 00000002 00000003", header("04800000 00000000 00000000 00000000 00000007")[:]),
			"Reject" + fromTarget + ` reason=protocol-error rejected="Text Request" task=0x7`},
		{describeCommand(header("01a10000 00000000 00030000 00000000 00000007 00001040 00000001 00000002 8a280000 00000000 01000000 00080000"), nil),
			"SCSI Command" + fromUs + " lun=3 length=4160 op=WRITE(16) lba=256 blocks=8 protect=1 fua cdb=8a280000000000000100000000080000"},
		{describeKey(7, iscsi.Key{STag: 0x1234ab, Len: 512}), "Key itt=0x7 key=0x1234ab base=0x0 length=512 access=remote-read"},
		{describeKey(7, iscsi.Key{STag: 0x1234ab, Base: 0x1000, Len: 512, Writable: true, Standing: true}),
			"Key itt=0x7 key=0x1234ab base=0x1000 length=512 access=remote-read,remote-write standing"},
		{describeResponse(&pdu.Header{0x21, 0x80}, nil, iscsi.Placement{Invalidation: iscsi.InvalidatedLocally}),
			"SCSI Response itt=0x0 statsn=0 expcmdsn=0 maxcmdsn=0 status=good invalidated=locally"},
		{describeResponse(header("21820002 00000000 00000000 00000000 00000007 00000000 00000001 00000002 00000003 00000000 00000000 00000200"), attention, iscsi.Placement{Filled: -1}),
			"SCSI Response itt=0x7" + fromTarget + ` status="check condition" sense="unit attention: the LUN's capacity changed (sense 06/2a/09)" underflow=512`},
		{describeResponse(header("25810000 00000000 00000000 00000000 00000007 ffffffff 00000001 00000002 00000003"), nil,
			iscsi.Placement{Filled: 1040, PI: pi.Result{Verified: 1, First: pi.Mismatch{Block: 1, Field: pi.FieldGuard}}}),
			"Data-In itt=0x7" + fromTarget + " status=good moved=1040 pi_verified=1 pi_unchecked=0 pi_failed=guard block=1"},
	} {
		if tc[0] != tc[1] {
			t.Errorf("got  %s\nwant %s", tc[0], tc[1])
		}
	}
}

// shown returns what the trace has of a text that came in pieces.
func shown(pieces ...string) string {
	var keys keyStream
	var d description
	for i, piece := range pieces {
		keys.show(&d, []byte(piece), i < len(pieces)-1)
	}
	return d.String()
}

func TestSecretsAreHiddenWhereverAPDUEnds(t *testing.T) {
	text := "CHAP_I=1\x00CHAP_C=0b" + strings.Repeat("c2Vj", 100) + "cg==\x00chap_r=0x5ec2e7\x00CHAP_R 0x5ec2e7\x00CHAP_N=array"
	const want = " CHAP_I=1 CHAP_C=(hidden) chap_r=(hidden) (an item that is no key=value) CHAP_N=array"
	for i := range len(text) {
		j := min(i+3, len(text))
		if got := shown(text[:i], text[i:j], text[j:]); got != want {
			t.Fatalf("cut at %d and %d, the trace has%s", i, j, got)
		}
	}
}

func TestLongTextIsCutShort(t *testing.T) {
	got := shown("A=" + strings.Repeat("a", 1000) + strings.Repeat("\x00B=b", 10000))
	listed := strings.Count(got, " B=b")
	if !strings.Contains(got, "a... B=b") || !strings.HasSuffix(got, fmt.Sprintf(" (and %d more keys)", 10000-listed)) || len(got) > maxLine+100 {
		t.Errorf("got%s", got)
	}
}

func FuzzDescribe(f *testing.F) {
	for _, op := range wire("01 03 20 21 23 24 32 3f") {
		f.Add([]byte{op, pdu.FlagContinue}, []byte("\x00\x12CHAP_R=0x01\x00A=\n\x00B"))
	}
	f.Fuzz(func(t *testing.T, raw, data []byte) {
		var h pdu.Header
		var keys keyStream
		copy(h[:], raw)
		before := bytes.Clone(data)
		for _, text := range []string{describe(&h, data, &keys), describe(&h, data, &keys), describeCommand(&h, data), describeResponse(&h, data, iscsi.Placement{})} {
			if text != printable.Line(text) || len(text) > 2*maxLine || !bytes.Equal(data, before) {
				t.Errorf("got %q", text)
			}
		}
	})
}

func TestStalledOutputCostsOnlyItsOwnLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stalled []string
		quick, resume := 0, make(chan struct{})
		defer Start(func(Line) { quick++ })()
		defer Start(func(l Line) {
			<-resume
			stalled = append(stalled, l.Text)
		})()
		const taken = backlog + 1 // one is being written
		for i := range taken + 7 {
			Add(Line{Text: fmt.Sprint(i)})
			synctest.Wait()
		}
		close(resume)
		synctest.Wait()
		if want := []string{fmt.Sprint(taken - 1), "7 lines came too fast to be traced"}; quick != taken+7 || !slices.Equal(stalled[taken-1:], want) {
			t.Errorf("the quick output has %d lines, and the stalled one ends with %q", quick, stalled[taken-1:])
		}
	})
}

func TestRedirectedConnectionIsTracedToItsEnd(t *testing.T) {
	var lines []string
	stop := Start(func(l Line) { lines = append(lines, l.Text) })
	portal := &iscsitest.Portal{Serve: func(c *iscsitest.Conn) { c.Next() }}
	_, err := iscsi.Login(t.Context(), Dialer{portal}.At("else\nwhere"), iscsi.Config{InitiatorName: "i", TargetName: "t"})
	stop()
	if err == nil || len(lines) != 4 || lines[0] != `connecting to else\nwhere` ||
		!strings.HasPrefix(lines[2], "> Login Request") || lines[3] != "closed: "+iscsitest.ErrHungUp.Error() {
		t.Errorf("error %v, trace %q", err, lines)
	}
}
