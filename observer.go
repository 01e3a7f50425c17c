package redislimit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/decide"
)

// An Observer is told of each call once, on the caller's goroutine, so it should be quick.
type Observer interface {
	Observe(context.Context, Event)
}

// An Event is a finished call. Its Decision holds the key, which may be a secret.
type Event struct {
	// Op is "allow", "allow_up_to", "allow_all", "wait", "wait_all", "charge", "peek", "reset", "block",
	// "unblock", "settle", "acquire" or "release".
	Op string
	// Decision names the limit even after an error, and for calls that decide nothing.
	Decision Decision
	Err      error
	Elapsed  time.Duration
}

// A StatsObserver is an observer that also reads the limiter's [Stats].
type StatsObserver interface {
	Observer
	// Watch is called once by each limiter that the observer is given to.
	Watch(stats func() Stats)
}

// Stats is a limiter's view of Redis.
type Stats struct {
	Nodes  []NodeStats // those it has called; none for NewInMemory
	Closed bool        // the limiter is closed, so the counts are final
}

// NodeStats is about one Redis node. Calls divided by Batches is the mean size of a batch.
type NodeStats struct {
	Addr    string
	Down    bool // its breaker is open
	Queued  int  // calls waiting to leave
	Batches uint64
	Calls   uint64
}

// Stats returns the state of each node, and the counts so far.
func (l *Limiter) Stats() Stats { return l.stats.read() }

// A statsSource lets go of the back end at Close, because observers may outlive the limiter.
type statsSource struct {
	mu      sync.Mutex
	backend decide.Backend
	final   []NodeStats
}

func (s *statsSource) read() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend == nil {
		return Stats{Nodes: slices.Clone(s.final), Closed: true}
	}
	var stats Stats
	s.backend.EachNode(func(addr string, node batch.Stats) {
		stats.Nodes = append(stats.Nodes, NodeStats{addr, node.Down, node.Queued, node.Batches, node.Calls})
	})
	return stats
}

func (s *statsSource) close() {
	final := s.read().Nodes
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backend, s.final = nil, final
}

// started reads the clock only if somebody is watching.
func (l *Limiter) started() time.Time {
	if len(l.observers) == 0 {
		return time.Time{}
	}
	return time.Now()
}

// observe is deferred by every call, with pointers to its results.
func (l *Limiter) observe(ctx context.Context, op string, start time.Time, d *Decision, err *error) {
	if len(l.observers) == 0 || ctx == nil {
		return
	}
	event := Event{Op: op, Decision: *d, Err: *err, Elapsed: time.Since(start)}
	for _, observer := range l.observers {
		observer.Observe(ctx, event)
	}
}
