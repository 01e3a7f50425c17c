// Package transport runs operations on Redis through go-redis, on any topology, and at most once.
package transport

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Redis is a back end with a queue for each node.
type Redis struct {
	client   redis.UniversalClient
	topology topology
	config   batch.Config
	trips    sync.Pool

	keyErrorLoggedAt atomic.Int64

	mu     sync.Mutex
	queues atomic.Pointer[map[string]*batch.Queue] // replaced, never changed
	closed bool
}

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

// New returns a back end on client. It does no I/O.
func New(client redis.UniversalClient, config Config) *Redis {
	r := &Redis{client: client, topology: topologyOf(client)}
	r.config = batch.Config{Sender: r, Timeout: config.Timeout, Logger: config.Logger, Running: new(sync.WaitGroup)}
	r.trips.New = func() any { return &trip{plan: script.NewPlan(config.Scripts, config.Prefix)} }
	r.queues.Store(&map[string]*batch.Queue{})
	return r
}

// Start sends a job on its way.
func (r *Redis) Start(job *batch.Job) {
	if len(job.Parts) > 1 && r.topology.known() {
		if _, together := r.placeOf(&job.Op); !together {
			job.Finish(script.ErrApart)
			return
		}
	}
	r.queue(r.topology.node(job.Parts[0].Tag)).Start(job)
}

// placeOf names the set of keys that op may share a script with, if its parts all lie in one.
func (r *Redis) placeOf(op *script.Op) (place string, together bool) {
	place = r.topology.place(op.Parts[0].Tag)
	for i := 1; i < len(op.Parts); i++ {
		if r.topology.place(op.Parts[i].Tag) != place {
			return "", false
		}
	}
	return place, true
}

func (r *Redis) queue(addr string) *batch.Queue {
	if queue := (*r.queues.Load())[addr]; queue != nil {
		return queue
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queues := maps.Clone(*r.queues.Load())
	if queues[addr] == nil {
		queues[addr] = batch.NewQueue(addr, r.config)
		if r.closed {
			queues[addr].Close()
		}
		r.queues.Store(&queues)
	}
	return queues[addr]
}

// EachNode calls visit with the state of every node that has been called, in order of address.
func (r *Redis) EachNode(visit func(addr string, stats batch.Stats)) {
	queues := *r.queues.Load()
	for _, addr := range slices.Sorted(maps.Keys(queues)) {
		visit(addr, queues[addr].Stats())
	}
}

// Close waits for the trips in flight. A Cluster or Ring client can hold a read past the timeout, and
// that goroutine ends with the read.
func (r *Redis) Close() {
	r.mu.Lock()
	r.closed = true
	for _, queue := range *r.queues.Load() {
		queue.Close()
	}
	r.mu.Unlock()

	done := make(chan struct{})
	go func() {
		r.config.Running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(2 * r.config.Timeout):
	}
}
