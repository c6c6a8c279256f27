package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"text/tabwriter"
)

// savedLUNs are the two sizes of host that are compared.
var savedLUNs = [2]int{64, 640}

// savedTargets share the LUNs, since one takes only 256 connections.
const savedTargets = 4

// The steps of a round with saved LUNs, in their order.
const (
	stepPersist   = "login --all-luns --persist"
	stepListSaved = "list --saved"
	stepKeep      = "logout --all --keep"
	stepRestore   = "restore"
)

// saved reports how the commands' time grows with the number of saved LUNs. The two sizes take turns.
func (s *site) saved(ctx context.Context, out io.Writer, rounds int) error {
	watches := [2]stopwatch{{s, map[string][]float64{}}, {s, map[string][]float64{}}}
	for range rounds {
		for i, luns := range savedLUNs {
			if err := errors.Join(watches[i].savedRound(ctx, luns), ctx.Err()); err != nil {
				return fmt.Errorf("%d saved LUNs: %w", luns, err)
			}
		}
	}
	fmt.Fprintf(out, "\nSaved LUNs with PI, over iSER to %d targets, as NBD sockets; medians of %d; %d cores of %s\n",
		savedTargets, rounds, runtime.NumCPU(), cpuModel())
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "command\t%d LUNs, s\t%d LUNs, s\tratio\n", savedLUNs[0], savedLUNs[1])
	for _, step := range []string{stepPersist, stepListSaved, stepKeep, stepRestore, stepLogout} {
		few, many := watches[0].median(step), watches[1].median(step)
		fmt.Fprintf(w, "%s\t%.3f\t%.3f\t%.1f\n", step, few, many, many/few)
	}
	return w.Flush()
}

func (w stopwatch) median(step string) float64 {
	return median(slices.Sorted(slices.Values(w.seconds[step])))
}

func (w stopwatch) savedRound(ctx context.Context, luns int) (err error) {
	s, dir := w.site, filepath.Join(w.site.dir, "saved")
	defer os.RemoveAll(dir)
	defer s.stopAll(&err)
	defer w.logOutAfter(&err)
	logins := make([][]string, savedTargets)
	for i := range logins {
		if logins[i], err = s.startSavedTarget(ctx, filepath.Join(dir, fmt.Sprint(i)), luns/savedTargets); err != nil {
			return err
		}
	}
	for _, step := range []struct {
		name     string
		commands [][]string
		word     string // which the output has once for each LUN
	}{
		{stepPersist, logins, ".sock\n"},
		{stepListSaved, [][]string{{"list", "--saved"}}, " running "},
		{stepKeep, [][]string{{"logout", "--all", "--keep"}}, ""},
		{stepRestore, [][]string{{"restore"}}, ".sock\n"},
		{stepLogout, [][]string{{"logout", "--all"}}, ""},
	} {
		if step.name == stepPersist || step.name == stepRestore {
			if err := warmMemory(luns * memoryPerLUN); err != nil {
				return err
			}
		}
		printed, err := w.timeAll(step.name, step.commands)
		if err != nil {
			return err
		}
		if n := bytes.Count(printed, []byte(step.word)); step.word != "" && n != luns {
			return fmt.Errorf("%s: printed %q for %d LUNs", step.name, step.word, n)
		}
	}
	return nil
}

// memoryPerLUN is more than a new attachment and its session in the target take.
const memoryPerLUN = 9 << 20

// warmMemory uses that much free memory once. A virtual machine may give its free pages back to its
// host, and the next use of one is then several times slower. Only the larger size would meet such pages.
func warmMemory(size int) error {
	pages, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("take %d MiB of memory: %w", size>>20, err)
	}
	return syscall.Munmap(pages)
}

// startSavedTarget returns the arguments of the login to a new target, whose files and sockets are in dir.
func (s *site) startSavedTarget(ctx context.Context, dir string, luns int) (login []string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	args := []string{"--size", "1MiB"}
	for lun := range luns {
		args = append(args, "--lun", filepath.Join(dir, fmt.Sprintf("lun%d.img", lun)))
	}
	_ = os.Truncate(s.log(), 0) // or the last target's URL would be taken for this one's
	url, err := startTarget(ctx, s, args...)
	return []string{"login", url, "--all-luns", "--persist", "--pi", "require", "--nbd-socket", dir}, err
}
