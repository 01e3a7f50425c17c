// Package transport runs operations on Redis through go-redis, on any topology, and at most once.
package transport

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// longestForeignRead is how long Close waits for a read that only the client's own ReadTimeout ends.
const longestForeignRead = 10 * time.Second

// Config is what a back end needs besides its client.
type Config struct {
	Scripts *script.Script
	Prefix  string
	Timeout time.Duration
	Logger  *slog.Logger
	// UndeclaredKeys says whether one script may serve all the slots of a Cluster node. Nil leaves it to
	// the server's version.
	UndeclaredKeys *bool
}

// Redis is a back end with a queue for each node.
type Redis struct {
	config   Config
	topology topology
	whole    *route // through the user's client
	trips    sync.Pool

	keyErrorLoggedAt atomic.Int64

	open    context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup
	mu      sync.Mutex                              // for changing nodes, and for ending open
	nodes   atomic.Pointer[map[*redis.Client]*node] // by shard; replaced, never changed
}

// New returns a back end on client. It does no I/O.
func New(client redis.UniversalClient, config Config) *Redis {
	r := &Redis{config: config, topology: topologyOf(client)}
	r.open, r.stop = context.WithCancel(context.Background())
	r.whole = r.wholeRoute(client)
	r.trips.New = func() any { return &trip{backend: r, plan: script.NewPlan(config.Scripts, config.Prefix)} }
	r.nodes.Store(&map[*redis.Client]*node{})
	return r
}

// Start sends a job on its way.
func (r *Redis) Start(job *batch.Job) {
	shard, shared := r.shardOf(&job.Op)
	if !shared {
		job.Finish(script.ErrApart)
		return
	}
	tag := job.Parts[0].Tag
	for n := r.node(shard, tag); !n.queue.Start(job); {
		n = r.addNode(shard, tag) // n has just been retired
	}
}

// shardOf returns the shard of op's first part, and whether the other parts share it.
func (r *Redis) shardOf(op *script.Op) (shard *redis.Client, shared bool) {
	first := op.Parts[0].Tag
	shard = r.topology.shardOf(first)
	for i := 1; i < len(op.Parts); i++ {
		if tag := op.Parts[i].Tag; tag != first && r.topology.shardOf(tag) != shard {
			return shard, false
		}
	}
	return shard, true
}

// spawn runs work on a goroutine that Close waits for, and reports false if it is too late for that.
func (r *Redis) spawn(work func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open.Err() != nil {
		return false
	}
	r.running.Go(work)
	return true
}

// Close waits for the trips in flight, and for every other goroutine.
func (r *Redis) Close() {
	r.mu.Lock()
	r.stop()
	for _, n := range *r.nodes.Load() {
		n.queue.Close()
	}
	r.mu.Unlock()

	done := make(chan struct{})
	go func() {
		r.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(2*r.config.Timeout + longestForeignRead):
	}
}
