package main

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// TestEveryCell runs each cell in miniature.
func TestEveryCell(t *testing.T) {
	servers, err := newServers(t, "")
	if err != nil {
		t.Fatal(err)
	}
	shrink := func(l load) load {
		l = l.withDefaults()
		l.keys, l.callers, l.fill, l.runIn = min(l.keys, 200), min(l.callers, 4), min(l.fill, 3), 0
		l.replicas, l.routes = min(l.replicas, 2), min(l.routes, 20)
		l.options = slices.Concat(patient, l.options)
		return l
	}
	small := slices.Clone(cells)
	for i := range small {
		c := &small[i]
		c.load = shrink(c.load)
		if c.versus != nil {
			c.versus = new(shrink(*c.versus))
		}
		if c.table == longLog {
			c.n = 200
		}
	}

	var out strings.Builder
	b := bench{rounds: 1, roundTime: 2 * time.Millisecond, tunings: tunings, servers: servers, out: &out}
	if err := b.run(t.Context(), small[:2]); err != nil {
		t.Fatal(err)
	}
	b.tunings = tunings[:2] // each peer has now run on them all
	if err := b.run(t.Context(), small[2:]); err != nil {
		t.Fatal(err)
	}
	for _, c := range small {
		if !strings.Contains(out.String(), "| "+c.name) {
			t.Errorf("no row for %s in:\n%s", c.name, &out)
		}
	}
	for _, peer := range []string{"redis_rate, as shipped", "ulule, as shipped"} {
		if !strings.Contains(out.String(), peer) {
			t.Errorf("no row for %s in:\n%s", peer, &out)
		}
	}
	if left, err := servers.sites[loopback]().nodes[0].Keys(t.Context(), "*").Result(); err != nil || len(left) > 0 {
		t.Errorf("keys left on the server: %q, %v", left, err)
	}
}
