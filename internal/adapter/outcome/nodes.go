package outcome

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redislimit/redislimit"
)

// keepUnlisted is how long a node is still reported after the last limiter has
// dropped it. Its final counts get scraped, and old addresses don't pile up.
const keepUnlisted = time.Hour

// Nodes adds up the statistics of several limiters. Its counts never fall, even
// when a limiter closes or drops a node. The zero value is ready, and safe for
// concurrent use.
type Nodes struct {
	mu       sync.Mutex
	limiters []*watched
	totals   map[string]*total // by label
	sweepAt  int               // the number of limiters at which Watch next drops the closed ones
}

type watched struct {
	stats func() redislimit.Stats
	last  map[string]redislimit.NodeStats // what has been added to the totals
}

type total struct {
	redislimit.NodeStats
	listed time.Time
}

// Watch adds a limiter's statistics, until it closes.
func (n *Nodes) Watch(stats func() redislimit.Stats) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.limiters) > n.sweepAt { // Nobody may ever call Read.
		n.update()
		n.sweepAt = 2 * len(n.limiters)
	}
	n.limiters = append(n.limiters, &watched{stats: stats})
}

// Read returns the totals of each node by its label, since limiters that share
// a node must not report one series twice. A node is down if any limiter finds
// it so.
func (n *Nodes) Read() map[string]redislimit.NodeStats {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.update()
	totals := make(map[string]redislimit.NodeStats, len(n.totals))
	for label, t := range n.totals {
		totals[label] = t.NodeStats
	}
	return totals
}

// update adds what each limiter has counted since the last time, and drops the
// limiters that have closed.
func (n *Nodes) update() {
	if n.totals == nil {
		n.totals = make(map[string]*total)
	}
	for _, t := range n.totals {
		t.Down, t.Queued = false, 0
	}
	now := time.Now()
	n.limiters = slices.DeleteFunc(n.limiters, func(w *watched) (closed bool) {
		stats := w.stats()
		nodes := byLabel(stats.Nodes)
		for label, node := range nodes {
			if n.totals[label] == nil {
				n.totals[label] = new(total)
			}
			t := n.totals[label]
			t.listed = now
			t.Batches += increase(w.last[label].Batches, node.Batches)
			t.Calls += increase(w.last[label].Calls, node.Calls)
			if !stats.Closed {
				t.Down, t.Queued = t.Down || node.Down, t.Queued+node.Queued
			}
		}
		w.last = nodes
		return stats.Closed
	})
	for label, t := range n.totals {
		if now.Sub(t.listed) > keepUnlisted {
			delete(n.totals, label)
		}
	}
}

// increase takes a count that fell for one that began again, as it does when a
// node leaves and comes back between two reads.
func increase(before, after uint64) uint64 {
	if after < before {
		return after
	}
	return after - before
}

// byLabel adds up nodes that have one address, as a Ring's Sentinel clients do.
func byLabel(nodes []redislimit.NodeStats) map[string]redislimit.NodeStats {
	sums := make(map[string]redislimit.NodeStats, len(nodes))
	for _, node := range nodes {
		label := strings.ToValidUTF8(node.Addr, "\uFFFD") // A socket's path may be any bytes.
		sum := sums[label]
		sum.Down = sum.Down || node.Down
		sum.Queued += node.Queued
		sum.Batches += node.Batches
		sum.Calls += node.Calls
		sums[label] = sum
	}
	return sums
}
