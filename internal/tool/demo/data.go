package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/pi"
)

const (
	dataSize = 4 << 20
	fioSize  = 16 << 20 // behind the demo's own data
	badLBA   = 4242
	badByte  = 100 // in that block

	logTimeout = 10 * time.Second
)

func (d *demo) writeAndVerify(ctx context.Context) error {
	d.data = make([]byte, dataSize)
	rand.Read(d.data)
	if _, err := d.disk.WriteAt(d.data, 0); err != nil {
		return err
	}
	if err := d.verify(0, dataSize); err != nil {
		return err
	}
	d.say("Wrote %v of random data, and read the same back.", size.Bytes(dataSize))
	if err := d.runFio(ctx); err != nil {
		return err
	}
	var stats counter.Stats
	if err := d.query(ctx, &stats, "stats", d.url); err != nil {
		return err
	}
	if stats.PIErrors != 0 || stats.PIBlocksVerified < uint64(dataSize/d.status.BlockSize) {
		return fmt.Errorf("not every block passed a PI check: %+v", stats)
	}
	d.say("%d blocks were read, and each passed its PI check.", stats.PIBlocksVerified)
	return nil
}

func (d *demo) runFio(ctx context.Context) error {
	engine, where := "nbd", []string{"--uri=nbd+unix:///?socket=" + socketFile}
	if d.status.Frontend.IsDevice() {
		engine, where = "libaio", []string{"--filename=" + d.status.Device, "--direct=1"}
	}
	if d.command(ctx, "fio", "--enghelp="+engine).Run() != nil {
		d.say("With fio and its %s engine installed, a verified random load would run here.", engine)
		return nil
	}
	args := slices.Concat([]string{"--name=demo", "--ioengine=" + engine}, where, []string{
		fmt.Sprint("--offset=", dataSize>>20, "m"), fmt.Sprint("--size=", fioSize>>20, "m"),
		"--rw=randwrite", "--bsrange=512-64k", "--iodepth=32", "--verify=crc32c",
	})
	if output, err := d.show(d.command(ctx, "fio", args...)).CombinedOutput(); err != nil {
		d.say("%s", output)
		return fmt.Errorf("fio: %w", err)
	}
	d.say("fio verified what it wrote.")
	return nil
}

// verify reads the bytes from start to end, and compares them with what was written.
func (d *demo) verify(start, end int) error {
	got := make([]byte, end-start)
	if _, err := d.disk.ReadAt(got, int64(start)); err != nil {
		return err
	}
	if !bytes.Equal(got, d.data[start:end]) {
		return fmt.Errorf("bytes %d to %d read back wrong", start, end)
	}
	return nil
}

// badBlock returns the extent of the block that gets damaged, in bytes.
func (d *demo) badBlock() (start, end int) {
	return badLBA * d.status.BlockSize, (badLBA + 1) * d.status.BlockSize
}

func (d *demo) flipBit(context.Context) error {
	start, _ := d.badBlock()
	off := start + badByte
	f, err := os.OpenFile(imageFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt([]byte{d.data[off] ^ 1}, int64(off))
	d.say("Byte %d of %s, in LBA %d: 0x%02x becomes 0x%02x.", off, imageFile, badLBA, d.data[off], d.data[off]^1)
	return errors.Join(err, f.Close())
}

func (d *demo) readDamaged(ctx context.Context) error {
	start, end := d.badBlock()
	refusal := syscall.EIO
	if d.status.Frontend == option.Ublk {
		refusal = syscall.EILSEQ
	}
	switch err := d.verify(start, end); {
	case err == nil:
		return errors.New("the read succeeded")
	case !errors.Is(err, refusal):
		return fmt.Errorf("want %q: %w", refusal.Error(), err)
	}
	d.say("The read is refused: %v. The log says why:", refusal)

	damaged := bytes.Clone(d.data[start:end])
	damaged[badByte] ^= 1
	stored, computed := pi.Guard(d.data[start:end]), pi.Guard(damaged)
	line, err := awaitLine(ctx, d.status.Log, fmt.Sprint("lba=", badLBA), "field=guard",
		fmt.Sprintf("expected=0x%04x", computed), fmt.Sprintf("actual=0x%04x", stored))
	if err != nil {
		return err
	}
	d.say("%s", line)
	d.say("LBA %d was written with the guard 0x%04x, but its data now has the CRC 0x%04x.", badLBA, stored, computed)

	if err := errors.Join(d.verify(0, start), d.verify(end, dataSize)); err != nil {
		return err
	}
	d.say("The blocks before and after it still read correctly.")
	return nil
}

// awaitLine returns the line of a log that has all the fields. The log lags the I/O.
func awaitLine(ctx context.Context, path string, fields ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	for {
		log, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		for line := range strings.Lines(string(log)) {
			have := strings.Fields(line)
			if !slices.ContainsFunc(fields, func(f string) bool { return !slices.Contains(have, f) }) {
				return line, nil
			}
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("the log has no line with %s: %s", strings.Join(fields, " "), log)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (d *demo) heal(ctx context.Context) error {
	start, end := d.badBlock()
	if _, err := d.disk.WriteAt(d.data[start:end], int64(start)); err != nil {
		return err
	}
	if err := d.verify(0, dataSize); err != nil {
		return err
	}
	d.say("All %v read back correctly again.", size.Bytes(dataSize))
	return d.run(d.show(d.iserctl(ctx, "stats", d.status.Device)))
}
