package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestNarrowChoosesContendersAndPairs(t *testing.T) {
	g := group{
		contenders: []contender{
			{name: "a", ours: true, lacks: func(with programs) string { return map[string]string{"ancient": "too old"}[with.iserctl] }},
			{name: "b"}, {name: "rare", extra: true}, {name: "spdk", lacks: lacksSPDK},
		},
		pairs: []pair{{"a", "spdk"}, {"a", "b"}},
	}
	found := programs{bdevperf: "bdevperf"}
	for name, c := range map[string]struct {
		plan
		contenders, pairs, leftOut string
	}{
		"by default":      {plan{programs: found}, "a,b,spdk", "[[a spdk] [a b]]", ""},
		"without SPDK":    {plan{}, "a,b", "[[a b]]", `spdk is left out: name SPDK's bdevperf with "make bench BDEVPERF=PATH".`},
		"by name":         {plan{contenders: []contender{{name: "rare"}, {name: "b"}}}, "b,rare", "[[b rare]]", ""},
		"of other groups": {plan{contenders: []contender{{name: "z"}}}, "", "[]", ""},
		"with a twin":     {plan{programs: found, other: "old"}, "a,a@other,b,spdk", "[[a spdk] [a b] [a a@other]]", ""},
		"with none":       {plan{programs: found, other: "ancient"}, "a,b,spdk", "[[a spdk] [a b]]", "a@other is left out: too old."},
	} {
		got, leftOut := g.narrow(c.plan)
		if names(got.contenders) != c.contenders || fmt.Sprint(got.pairs) != c.pairs || strings.Join(leftOut, "\n") != c.leftOut {
			t.Errorf("%s: got %v, %v and %q", name, got.contenders, got.pairs, leftOut)
		}
	}
}

func TestContendersTakeTurnsAndOnlyTheTwinHasTheOtherBinary(t *testing.T) {
	var turns []string
	ours := contender{name: "ours", run: func(_ context.Context, s *site, l load, _ time.Duration) (measurement, error) {
		turns = append(turns, l.name+" "+s.iserctl)
		return measurement{iops: float64(len(turns))}, nil
	}}
	p := plan{rounds: 2, loads: []load{{name: "x"}, {name: "y"}}, contenders: []contender{ours, ours.with("old")}}
	all, err := p.measureAll(t.Context(), &site{programs: programs{iserctl: "new"}, dir: t.TempDir()})
	if got := strings.Join(turns, ", "); err != nil || got != "x new, x old, y new, y old, x old, x new, y old, y new" {
		t.Errorf("the turns were %s; error: %v", got, err)
	}
	if got := all.sorted(p.loads[1], p.contenders[1], iops); !slices.Equal(got, []float64{4, 7}) {
		t.Errorf("the twin has the results of turns %v", got)
	}
}

func TestGuestsPagesAreNotTheBackEnds(t *testing.T) {
	const smaps = `00400000-00800000 r-xp 00000000 fe:00 17 /usr/bin/iserctl
Size:               4096 kB
Rss:                3072 kB
7f0000000000-7f0000800000 rw-s 00000000 00:01 5 /memfd:libblkio-buf (deleted)
Rss:                8192 kB
7f0000800000-7f0000803000 rw-s 00000000 00:01 6 /memfd:virtio-ring (deleted)
Rss:                  12 kB
7f0000900000-7f0000a00000 rw-p 00000000 00:00 0
Rss:                 512 kB
VmFlags: rd wr mr mw me ac
`
	if got := sumWithoutGuest(smaps); got != 3.5 {
		t.Errorf("got %v MiB, want 3.5", got)
	}
}
