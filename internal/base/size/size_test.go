package size

import (
	"math"
	"testing"
)

func TestSetReadsUnitsAsTruncateDoes(t *testing.T) {
	for text, want := range map[string]Bytes{
		"0": 0, "4096": 4096, "010": 10, "512B": 512, "1k": 1024, "1KB": 1000, "1Ki": 1024,
		"64MiB": 64 << 20, "64 mib": 64 << 20, "1.5G": 3 << 29, "2GB": 2e9, "3TiB": 3 << 40,
		"9223372036854775807": math.MaxInt64,
	} {
		var got Bytes
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("Set(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestSetRefusesWhatIsNotAByteCount(t *testing.T) {
	for _, text := range []string{"", "GiB", "-1", "1e9", "0x10", "1,5G", "1.5", "0.1KiB", "8EiB", "1iB", "1GiBs"} {
		var got Bytes
		if err := got.Set(text); err == nil {
			t.Errorf("Set(%q) = %d, want an error", text, got)
		}
	}
}

func TestString(t *testing.T) {
	for b, want := range map[Bytes]string{0: "0B", 1023: "1023B", 1 << 30: "1GiB", 3 << 29: "1.5GiB", math.MaxInt64: "8EiB"} {
		if got := b.String(); got != want {
			t.Errorf("Bytes(%d) = %s, want %s", int64(b), got, want)
		}
	}
}

func FuzzSet(f *testing.F) {
	f.Add("1.5GiB")
	f.Fuzz(func(t *testing.T, text string) {
		var b Bytes
		if err := b.Set(text); b < 0 || err != nil && b != 0 {
			t.Fatalf("Set(%q) = %d, %v", text, b, err)
		}
	})
}
