package client_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/iserctl/iserctl/client"
	"github.com/iserctl/iserctl/client/clienttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const diskSize = 4 << 20

func start(t *testing.T, o clienttest.Options) *clienttest.Target {
	if o.Size == 0 {
		o.Size = diskSize
	}
	target := clienttest.NewTarget(&o)
	t.Cleanup(func() { must(t, target.Close()) })
	return target
}

// open returns a Disk that is closed by force, at the latest, when the test ends.
func open(t *testing.T, url string, o *client.Options) *client.Disk {
	t.Helper()
	disk, err := client.Open(t.Context(), url, o)
	must(t, err)
	t.Cleanup(func() { _ = disk.CloseContext(t.Context()) })
	return disk
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: the error is %v, want %v", what, err, want)
	}
}

func errorOf(_ int, err error) error { return err }

func random(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func expect(t *testing.T, disk *client.Disk, off int64, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	must(t, errorOf(disk.ReadAt(got, off)))
	if !bytes.Equal(got, want) {
		t.Fatalf("byte %d is wrong", off+int64(firstDifference(got, want)))
	}
}

func firstDifference(a, b []byte) (i int) {
	for a[i] == b[i] {
		i++
	}
	return i
}

// briefly is for a call that must not get through.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// background runs f, and returns where its result will be.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// everyCall has a valid call of each method that does I/O, on the first block of 512 bytes.
func everyCall(ctx context.Context, disk *client.Disk) map[string]func() error {
	data, tuple := make([]byte, 512), make([]byte, 8)
	return map[string]func() error{
		"ReadAt":          func() error { return errorOf(disk.ReadAtContext(ctx, data, 0)) },
		"WriteAt":         func() error { return errorOf(disk.WriteAtContext(ctx, data, 0)) },
		"ReadWithTuples":  func() error { return disk.ReadWithTuples(ctx, data, tuple, 0, client.Checks{}) },
		"WriteWithTuples": func() error { return disk.WriteWithTuples(ctx, data, tuple, 0, client.Checks{}) },
		"Zero":            func() error { return disk.Zero(ctx, 0, 512) },
		"Discard":         func() error { return disk.Discard(ctx, 0, 512) },
		"Flush":           func() error { return disk.Flush(ctx) },
	}
}
