// Package redislimit gives every replica of a service one shared rate limit, decided atomically in Redis.
//
// A [Limit] says what is allowed, a key says for whom, and a [Limiter] decides:
//
//	api := redislimit.TokenBucket("api", 100, time.Second, 200)
//	d, err := limiter.Allow(ctx, userID, api)
//
// A refusal is a [Decision], not an error.
package redislimit

import (
	"context"
	"embed"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/calendar"
	"github.com/redislimit/redislimit/internal/engine/memory"
	"github.com/redislimit/redislimit/internal/engine/script"
	"github.com/redislimit/redislimit/internal/engine/transport"
)

//go:embed scripts
var scriptFiles embed.FS

var loadScripts = sync.OnceValues(func() (*script.Script, error) { return script.Load(scriptFiles) })

// A Limiter decides calls against limits that it shares with every other limiter on the same Redis and
// prefix. Together they never admit more than a limit, for as long as Redis keeps its data. A refused
// call costs nothing, no call is charged twice, and every call returns by its context and by the timeout.
//
// Use [Limiter.Allow] to refuse what doesn't fit, [Limiter.AllowAll] for several limits at once,
// [Limiter.Wait] to be slowed down instead, and [Limiter.Acquire] to limit what runs at one time.
//
// A Limiter is safe for concurrent use. Make one and share it: concurrent calls are batched into
// one round trip.
type Limiter struct {
	options
	shared  backend
	local   backend // decides for FailLocal
	jobs    batch.Pool
	periods *calendar.Periods
	outages *outages
	lines   lines
	stats   *statsSource
	made    time.Time

	leases   *leases // each layer is nil unless it was asked for
	refusals *refusals

	closed  atomic.Bool
	open    context.Context // ends at Close
	stop    context.CancelFunc
	mu      sync.RWMutex // orders running.Go before running.Wait
	running sync.WaitGroup
}

// A backend runs the scripts: in Redis, or in memory.
type backend interface {
	Start(job *batch.Job)
	Scan(ctx context.Context, start, end string, visit func(keys []string) bool) error
	EachNode(visit func(addr string, stats batch.Stats))
	Close()
}

// New returns a limiter on a standalone, Sentinel, Cluster or Ring client. It does no I/O, so it works
// while Redis is down.
func New(client redis.UniversalClient, opts ...Option) (*Limiter, error) {
	if isNil(client) {
		return nil, invalid("the Redis client is nil; NewInMemory needs none")
	}
	return newLimiter(client, opts)
}

// isNil sees a nil pointer inside an interface too.
func isNil(value any) bool {
	v := reflect.ValueOf(value)
	return value == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// NewInMemory returns a limiter for one process, which needs no Redis. It runs the same scripts, so it
// makes the same decisions, but past [WithMaxKeys] it forgets the key that was called least recently.
// It reads [time.Now], so [testing/synctest] gives it a fake clock.
func NewInMemory(opts ...Option) (*Limiter, error) {
	return newLimiter(nil, opts)
}

func newLimiter(client redis.UniversalClient, opts []Option) (*Limiter, error) {
	o, err := resolve(opts)
	if err != nil {
		return nil, err
	}
	if client != nil && o.clock != nil {
		return nil, invalid("WithClock is for NewInMemory: on Redis, the server's clock decides")
	}
	scripts, err := loadScripts()
	if err != nil {
		return nil, err
	}

	l := &Limiter{options: o, local: memory.New(scripts, o.prefix, o.maxKeys, o.clock), periods: calendar.NewPeriods()}
	l.shared, l.made = l.local, l.now()
	if client != nil {
		l.shared = transport.New(client, transport.Config{
			Scripts: scripts, Prefix: o.prefix, Timeout: o.timeout, Logger: o.logger, UndeclaredKeys: o.undeclaredKeys,
		})
	}
	l.outages, l.stats = newOutages(l), &statsSource{backend: l.shared}
	l.lines.limiter, l.lines.asking = l, map[uint64][]*line{}
	l.leases, l.refusals = newLeases(l), newRefusals(l)
	l.open, l.stop = context.WithCancel(context.Background())
	for _, observer := range o.observers {
		if watcher, ok := observer.(StatsObserver); ok {
			watcher.Watch(l.stats.read)
		}
	}
	return l, nil
}

// Close ends the limiter's goroutines and leaves the Redis client open. Calls that have left for Redis
// get their answers, and the rest get [ErrClosed]. Permits are lost, and run out after their ttl.
func (l *Limiter) Close() error {
	l.leases.close()
	l.refusals.close()
	l.mu.Lock()
	l.closed.Store(true)
	l.mu.Unlock()
	l.stop()
	l.running.Wait()
	l.shared.Close()
	l.local.Close()
	l.outages.close()
	l.stats.close()
	return nil
}

// spawn runs work on a goroutine that Close waits for, and reports false if it is too late for that.
func (l *Limiter) spawn(work func()) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.closed.Load() {
		return false
	}
	l.running.Go(work)
	return true
}

// now is for decisions that no script makes.
func (l *Limiter) now() time.Time {
	if l.clock != nil {
		return l.clock()
	}
	return time.Now()
}

// age is the time since the limiter was made. It is cheaper to read than now.
func (l *Limiter) age() time.Duration {
	if l.clock != nil {
		return l.clock().Sub(l.made)
	}
	return time.Since(l.made)
}

// sleep returns early, with an error, if ctx ends or the limiter is closed.
func (l *Limiter) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.open.Done():
		return ErrClosed
	}
}
