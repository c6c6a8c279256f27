package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// pathRate is what each relay carries each way, in bytes a second. It is low, so that the relays and not the CPU set the pace.
const pathRate = 50 << 20

// paths reports what spreading gains over two paths of the same rate. The policies take turns.
func (s *site) paths(ctx context.Context, out io.Writer, rounds int, length time.Duration) error {
	policies := []contender{overTwoPaths("failover"), overTwoPaths("spread")}
	deep := slices.DeleteFunc(slices.Clone(loads), func(l load) bool { return l.depth == 1 })
	all, err := plan{rounds: rounds, runtime: length, loads: deep, contenders: policies}.measureAll(ctx, s)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nTwo paths of %d MiB/s each, over iSER with PI; medians of %d; %d cores of %s\n", pathRate>>20, rounds, runtime.NumCPU(), cpuModel())
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "load\tfailover, MiB/s\tspread, MiB/s\tratio")
	for _, l := range deep {
		rate := func(c contender) float64 { return median(all.sorted(l, c, iops)) * float64(l.size) / (1 << 20) }
		one, two := rate(policies[0]), rate(policies[1])
		fmt.Fprintf(w, "%v\t%.1f\t%.1f\t%.2f\n", l, one, two, two/one)
	}
	return w.Flush()
}

// overTwoPaths attaches through two slow relays.
func overTwoPaths(policy string) contender {
	return contender{name: policy, run: underFio(func(ctx context.Context, s *site) (*exec.Cmd, error) {
		url, err := startTarget(ctx, s, "--lun", s.protected())
		if err != nil {
			return nil, err
		}
		portal, _, _ := strings.Cut(strings.TrimPrefix(url, "iser://"), "/")
		first, err1 := s.startRelay(ctx, portal)
		second, err2 := s.startRelay(ctx, portal)
		if err := errors.Join(err1, err2); err != nil {
			return nil, err
		}
		return s.serve(ctx, s.iserctl, "login", strings.Replace(url, portal, first, 1), "--portal", second,
			"--path-policy", policy, "--pi", "require", "--nbd-socket", s.socket(), "--foreground")
	})}
}

// startRelay forwards connections to target until stopAll, and returns its address. They share pathRate.
func (s *site) startRelay(ctx context.Context, target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	s.relays = append(s.relays, listener)
	var there, back wire
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			go there.carry(far, near)
			go back.carry(near, far)
		}
	}()
	return listener.Addr().String(), nil
}

// wire is one direction of a relay.
type wire struct {
	mu   sync.Mutex
	free time.Time // when all that it has taken will have passed
}

// carry copies until either end closes.
func (w *wire) carry(to, from net.Conn) {
	// slack makes up for sleeps that end late.
	const slack = 5 * time.Millisecond
	defer to.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		w.mu.Lock()
		if earliest := time.Now().Add(-slack); w.free.Before(earliest) {
			w.free = earliest
		}
		w.free = w.free.Add(time.Duration(n) * time.Second / pathRate)
		pause := time.Until(w.free)
		w.mu.Unlock()
		time.Sleep(pause)
		if _, err := to.Write(buf[:n]); err != nil {
			return
		}
	}
}
