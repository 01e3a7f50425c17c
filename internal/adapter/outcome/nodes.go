package outcome

import (
	"strings"
	"sync"

	"github.com/redislimit/redislimit"
)

// Nodes adds up the statistics of several limiters. The zero value is ready,
// and safe for concurrent use.
type Nodes struct {
	mu       sync.Mutex
	limiters []func() redislimit.Stats
}

// Watch adds a limiter's statistics.
func (n *Nodes) Watch(stats func() redislimit.Stats) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.limiters = append(n.limiters, stats)
}

// Read returns the totals of each node by its label, since limiters that share
// a node must not report one series twice. A node is down if any limiter finds
// it so.
func (n *Nodes) Read() map[string]redislimit.NodeStats {
	n.mu.Lock()
	limiters := n.limiters
	n.mu.Unlock()

	totals := make(map[string]redislimit.NodeStats)
	for _, stats := range limiters {
		for _, node := range stats().Nodes {
			label := strings.ToValidUTF8(node.Addr, "\uFFFD") // a socket's path may be any bytes
			total := totals[label]
			total.Down = total.Down || node.Down
			total.Queued += node.Queued
			total.Batches += node.Batches
			total.Calls += node.Calls
			totals[label] = total
		}
	}
	return totals
}
