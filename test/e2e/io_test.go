package e2e

import (
	"bytes"
	"os"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

func TestFioVerifiesMixedSizesWithPI(t *testing.T) {
	harness.Need(t, "fio")
	forEachFormat(t, func(t *testing.T, r *harness.Rig, f harness.Format) {
		const size = 64 << 20
		if f != harness.DefaultFormat { // the same goroutines serve every format
			r = harness.NewWithoutRaceDetector(t)
		}
		a := r.LoginSocket(r.StartTarget(f, size).URL)
		if a.PIType != f.PIType {
			t.Fatalf("pi_type is %d, want %d", a.PIType, f.PIType)
		}
		a.VerifyWithFio(f.BlockSize, size)
	})
}

// Without PI, small writes travel as immediate data and keys are plain fast registrations.
func TestFioVerifiesMixedSizesWithoutPI(t *testing.T) {
	harness.Need(t, "fio")
	const size = 64 << 20
	r := harness.New(t)
	r.LoginSocket(r.StartTarget(harness.Format{BlockSize: 512}, size).URL).VerifyWithFio(512, size)
}

func TestOneRequestOf32MiB(t *testing.T) {
	const size, off = 32 << 20, 3 * 512
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, size+2*off)
	a := r.LoginSocket(target.URL, "--pi", "require")
	disk, data := a.Open(), harness.Random(1, size)
	disk.Write(off, data)
	disk.Expect(off, data)

	if n := a.Stats().PIBlocksVerified; n < size/512 {
		t.Errorf("pi_blocks_verified is %d, want %d", n, size/512)
	}
	stored, err := os.ReadFile(target.File)
	if err != nil {
		t.Fatal(err)
	}
	if margin := make([]byte, off); !bytes.Equal(stored, bytes.Join([][]byte{margin, data, margin}, nil)) {
		t.Error("the target's file does not hold the request's bytes, and only those, at its offset")
	}
}

// With --pi off the target makes the tuples, and a later login can check them.
func TestWritesWithPIOffAreProtectedOnTheTarget(t *testing.T) {
	const size = 1 << 20
	r := harness.New(t)
	target, data := r.StartTarget(harness.DefaultFormat, size), harness.Random(1, size)
	a := r.LoginSocket(target.URL, "--pi", "off")
	disk := a.Open()
	disk.Write(0, data)
	disk.Expect(0, data)
	if n := a.Stats().PIBlocksVerified; a.PIType != 0 || n != 0 {
		t.Errorf("with --pi off, pi_type is %d and pi_blocks_verified is %d", a.PIType, n)
	}
	disk.Close()
	a.Logout()

	a = r.LoginSocket(target.URL, "--pi", "require")
	a.Open().Expect(0, data)
	if n := a.Stats().PIBlocksVerified; n != size/512 {
		t.Errorf("pi_blocks_verified is %d, want %d", n, size/512)
	}
}
