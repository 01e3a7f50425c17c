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
	"embed"
	"reflect"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/memory"
	"github.com/redislimit/redislimit/internal/engine/script"
	"github.com/redislimit/redislimit/internal/engine/transport"
	"github.com/redislimit/redislimit/internal/engine/waiting"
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
	decider *decide.Decider
	lines   *waiting.Lines
	stats   *statsSource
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

	config := decide.Config{
		Local: memory.New(scripts, o.prefix, o.maxKeys, o.clock), Clock: o.clock, MaxKeys: o.maxKeys,
		LeaseUnits: o.leaseUnits, LeaseAge: o.leaseAge, RefusalAge: o.refusalAge,
	}
	if config.Shared = config.Local; client != nil {
		config.Shared = transport.New(client, transport.Config{
			Scripts: scripts, Prefix: o.prefix, Timeout: o.timeout, Logger: o.logger, UndeclaredKeys: o.undeclaredKeys,
		})
	}
	l := &Limiter{options: o, decider: decide.New(config), stats: &statsSource{backend: config.Shared}}
	l.lines = waiting.New(l.decider, l.revalidate)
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
	l.decider.Close()
	l.stats.close()
	return nil
}
