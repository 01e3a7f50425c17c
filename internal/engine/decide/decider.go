// Package decide is the one path under every call. [Decider.Run] takes requests, and gets each a result: from a
// lease, a remembered refusal, Redis or a failure mode. It knows no algorithm, and no public type.
package decide

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/calendar"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Decider decides calls. It is safe for concurrent use.
type Decider struct {
	Config
	// Changed, if set, is told of each request by which this replica has blocked a key or made room.
	Changed func(verb script.Verb, req Request)

	jobs    batch.Pool
	periods *calendar.Periods
	outages *outages
	made    time.Time

	leases   *leases // each layer is nil unless it was asked for
	refusals *refusals

	closed  atomic.Bool
	open    context.Context // ends at Close
	stop    context.CancelFunc
	mu      sync.RWMutex // orders running.Go before running.Wait
	running sync.WaitGroup
}

// Config is a decider's back ends, and the public options that bear on it.
type Config struct {
	Shared  Backend
	Local   Backend          // decides for FailLocal. Without Redis it is the shared one too
	Clock   func() time.Time // or nil
	MaxKeys int

	LeaseUnits           int64
	LeaseAge, RefusalAge time.Duration
}

// A Backend runs the scripts: in Redis, or in memory.
type Backend interface {
	Start(job *batch.Job)
	Scan(ctx context.Context, start, end string, visit func(keys []string) bool) error
	EachNode(visit func(addr string, stats batch.Stats))
	Close()
}

// New returns a decider, which owns the back ends from then on.
func New(config Config) *Decider {
	d := &Decider{Config: config, periods: calendar.NewPeriods()}
	d.made, d.outages, d.leases, d.refusals = d.Now(), newOutages(d), newLeases(d), newRefusals(d)
	d.open, d.stop = context.WithCancel(context.Background())
	return d
}

// Close gives back what is leased, waits for the goroutines, and closes the back ends.
func (d *Decider) Close() {
	d.leases.close()
	d.refusals.close()
	d.mu.Lock()
	d.closed.Store(true)
	d.mu.Unlock()
	d.stop()
	d.running.Wait()
	d.Shared.Close()
	d.Local.Close()
	d.outages.close()
}

// IsClosed reports whether Close has been called.
func (d *Decider) IsClosed() bool { return d.closed.Load() }

// Lifetime returns a context that ends at Close.
func (d *Decider) Lifetime() context.Context { return d.open }

// InMemory reports whether there is no Redis, so that every call is answered at once.
func (d *Decider) InMemory() bool { return d.Shared == d.Local }

// Spawn runs work on a goroutine that Close waits for, and reports false if it is too late for that.
func (d *Decider) Spawn(work func()) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.closed.Load() {
		return false
	}
	d.running.Go(work)
	return true
}

// Now is for decisions that no script makes.
func (d *Decider) Now() time.Time {
	if d.Clock != nil {
		return d.Clock()
	}
	return time.Now()
}

// age is the time since the decider was made. It is cheaper to read than Now.
func (d *Decider) age() time.Duration {
	if d.Clock != nil {
		return d.Clock().Sub(d.made)
	}
	return time.Since(d.made)
}

// Sleep returns early, with an error, if ctx ends or the decider is closed.
func (d *Decider) Sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-d.open.Done():
		return batch.ErrClosed
	}
}
