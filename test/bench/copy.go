package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

// The thin disk holds so many pieces of data, spread evenly. Like files, they start on any page.
const (
	thinSize             = 100 << 30
	thinPieces, pieceLen = 200, 1 << 20
)

// A copier serves an empty thin LUN from image, and returns its name for qemu-img.
type copier struct {
	name  string
	serve func(ctx context.Context, s *site, image string) (string, error)
}

var copiers = [...]copier{
	{"iserctl, PI on", func(ctx context.Context, s *site, image string) (string, error) {
		_, err := startOursAt(ctx, s, image, thinSize, 1, "require")
		return "nbd+unix:///?socket=" + s.socket(), err
	}},
	{"libiscsi to tgt", func(ctx context.Context, s *site, image string) (string, error) {
		if err := makeSparse(image, 0); err != nil {
			return "", err
		}
		portal, err := startTGT(ctx, s, image, []string{"--op", "update", "--mode", "logicalunit", "--lun", "1", "--params", "thin_provisioning=1"})
		return "iscsi://" + portal + "/" + tgtName + "/1", err
	}},
}

// A copying is the figures of one turn.
type copying struct {
	in, out            float64 // seconds
	image, all, copied float64 // MiB on disk: the LUN's image, all of its files, and the copy that came out
}

// copies has qemu-img copy a thin disk into a LUN and out again, in a folder of parent.
func (s *site) copies(ctx context.Context, w io.Writer, parent string, rounds int) error {
	dir, err := os.MkdirTemp(parent, "iserctl-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	source := filepath.Join(dir, "source.img")
	if err := makeSparse(source, thinPieces); err != nil {
		return err
	}
	for _, convert := range [][]string{{"convert"}, {"convert", "-W"}} { // which lets it write out of order
		if err := s.compareCopies(ctx, w, source, convert, rounds); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) compareCopies(ctx context.Context, w io.Writer, source string, convert []string, rounds int) error {
	var turns [len(copiers)][]copying
	for round := range rounds {
		for turn := range copiers {
			i := (round + turn) % len(copiers)
			c, err := s.copyThrough(ctx, copiers[i], source, convert)
			if err != nil {
				return fmt.Errorf("copy through %s: %w", copiers[i].name, err)
			}
			turns[i] = append(turns[i], c)
		}
	}

	fmt.Fprintf(w, "\nA disk of %d GiB that holds %d MiB, copied by qemu-img %s; medians of %d rounds\n",
		thinSize>>30, thinPieces*pieceLen>>20, strings.Join(convert, " "), rounds)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tin, s\tout, s\timage, MiB\tall files, MiB\tcopy, MiB")
	var medians [len(copiers)]copying
	for i, all := range turns {
		of := func(figure func(copying) float64) float64 {
			values := make([]float64, len(all))
			for j, c := range all {
				values[j] = figure(c)
			}
			slices.Sort(values)
			return median(values)
		}
		m := copying{
			of(func(c copying) float64 { return c.in }), of(func(c copying) float64 { return c.out }),
			of(func(c copying) float64 { return c.image }), of(func(c copying) float64 { return c.all }), of(func(c copying) float64 { return c.copied }),
		}
		medians[i] = m
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.1f\t%.1f\t%.1f\n", copiers[i].name, m.in, m.out, m.image, m.all, m.copied)
	}
	a, b := medians[0], medians[1]
	fmt.Fprintf(table, "ratio\t%.2f\t%.2f\t%.2f\t%.2f\t%.2f\n", a.in/b.in, a.out/b.out, a.image/b.image, a.all/b.all, a.copied/b.copied)
	return table.Flush()
}

func (s *site) copyThrough(ctx context.Context, c copier, source string, convert []string) (result copying, err error) {
	dir, err := os.MkdirTemp(filepath.Dir(source), "")
	if err != nil {
		return result, err
	}
	defer os.RemoveAll(dir)
	defer s.stopAll(&err)
	image, copied := filepath.Join(dir, "lun.img"), filepath.Join(dir, "copy.img")
	lun, err := c.serve(ctx, s, image)
	if err != nil {
		return result, err
	}
	qemuImg := func(args ...string) float64 {
		start := time.Now()
		if err == nil {
			var out []byte
			if out, err = s.command("qemu-img", args...).CombinedOutput(); err != nil {
				err = fmt.Errorf("qemu-img %v: %w: %s", args, err, out)
			}
		}
		return time.Since(start).Seconds()
	}
	// With this cache mode the copy ends with a flush.
	result.in = qemuImg(slices.Concat(convert, []string{"-n", "-t", "writeback", "-f", "raw", "-O", "raw", source, lun})...)
	result.out = qemuImg(slices.Concat(convert, []string{"-f", "raw", "-O", "raw", lun, copied})...)
	qemuImg("compare", "-f", "raw", "-F", "raw", source, copied)
	result.image, result.all, result.copied = mibOnDisk(image), mibOnDisk(image+"*"), mibOnDisk(copied)
	return result, err
}

// makeSparse makes a file of thinSize with so many pieces of data.
func makeSparse(path string, pieces int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	piece := make([]byte, pieceLen)
	for i := range pieces {
		rand.Read(piece) // it cannot fail
		if _, err := f.WriteAt(piece, i*(thinSize/pieces)+i*4096); err != nil {
			return err
		}
	}
	if err := f.Truncate(thinSize); err != nil {
		return err
	}
	return f.Sync()
}

func mibOnDisk(pattern string) (sum float64) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		var st syscall.Stat_t
		if syscall.Stat(path, &st) == nil {
			sum += float64(st.Blocks) * 512 / (1 << 20)
		}
	}
	return sum
}
