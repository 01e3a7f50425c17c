package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A run is a scenario's servers and replicas, and the calls that they have made.
type run struct {
	scenario
	t        *testing.T
	servers  []*server
	replicas []*replica
	closed   time.Time
	running  sync.WaitGroup

	mu      sync.Mutex // for calls that begin on several goroutines
	history []*record  // in the order that they began
}

// A replica is a limiter on a link of its own.
type replica struct {
	options
	index   int
	link    *link
	client  redis.UniversalClient
	limiter *redislimit.Limiter
	caller  *conformance.Caller
}

// A record is a call in the history.
type record struct {
	model.Call            // with the limits that were in force
	asked      model.Call // before any override
	conformance.Answer
	span
	replica *replica
	leaves  leaving
	of      *record // what a Settle or a Release names

	returned chan struct{}
	lost     time.Time // when its permit's Lost was closed
}

// leaving says when a caller's context ends. It never does if after is 0.
type leaving struct {
	after    time.Duration
	canceled bool // and so without a deadline that the limiter could see
}

// start moves the bubble's clock to the scenario's start, and starts its servers and replicas.
func start(t *testing.T, s scenario, random *rand.Rand) *run {
	time.Sleep(s.start.Sub(s.clock.now()))
	r := &run{scenario: s, t: t}
	for shard := range s.shards {
		r.servers = append(r.servers, newServer(t, shard, s.clock))
	}
	for _, o := range s.replicas {
		r.addReplica(o, random.Uint64())
	}
	return r
}

func (r *run) addReplica(o options, seed uint64) *replica {
	rep := &replica{options: o, index: len(r.replicas), link: &link{clock: r.clock, seed: seed, longest: o.delay, faults: o.faults}}
	rep.client = r.connect(rep.link)
	opts := []redislimit.Option{
		redislimit.WithTimeout(timeout),
		redislimit.WithFailureMode(conformance.BuildMode(o.mode)),
		redislimit.WithLogger(slog.New(slog.DiscardHandler)),
	}
	if len(r.overrides) > 0 {
		opts = append(opts, redislimit.WithOverrides(r.scenario))
	}
	if o.leaseUnits > 0 {
		opts = append(opts, redislimit.WithLease(o.leaseUnits, o.leaseAge))
	}
	if o.refusalAge > 0 {
		opts = append(opts, redislimit.WithRememberedRefusals(o.refusalAge))
	}
	var err error
	if rep.limiter, err = redislimit.New(rep.client, opts...); err != nil {
		r.t.Fatal(err)
	}
	rep.caller = conformance.NewCaller(rep.limiter)
	for _, o := range r.overrides {
		for _, plan := range r.plansOf(o.plan) {
			rep.caller.Build(r.apply(o, plan))
		}
	}
	r.replicas = append(r.replicas, rep)
	return rep
}

// connect returns a plain client of one shard, or a Ring of several.
func (r *run) connect(l *link) redis.UniversalClient {
	const poolSize = 32 // the default depends on the machine
	// Nothing listens at these. They are numeric because go-redis would look a name up.
	addrs := []string{"127.0.0.1:1", "127.0.0.1:2"}
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) {
		return l.dial(ctx, r.servers[slices.Index(addrs, addr)])
	}
	if r.shards == 1 {
		return redis.NewClient(&redis.Options{Addr: addrs[0], Dialer: dial, Protocol: 2, DisableIdentity: true, PoolSize: poolSize})
	}
	// A missed heartbeat would move keys, which loses their data.
	return redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"left": addrs[0], "right": addrs[1]}, HeartbeatFrequency: time.Hour,
		Dialer: dial, Protocol: 2, DisableIdentity: true, PoolSize: poolSize,
	})
}

// begin makes a call on a goroutine of its own.
func (r *run) begin(rep *replica, what model.Call, leaves leaving) *record {
	r.mu.Lock()
	defer r.mu.Unlock()
	what.ID = fmt.Sprint("#", len(r.history))
	c := &record{Call: r.overridden(what, r.clock.now()), asked: what, replica: rep, leaves: leaves, returned: make(chan struct{})}
	if what.Of != "" {
		index, _ := strconv.Atoi(what.Of[1:])
		c.of = r.history[index]
	}
	r.history = append(r.history, c)
	c.from = r.clock.now()
	r.running.Go(func() {
		ctx, cancel := leaves.context()
		c.Decision, c.Err = rep.caller.Do(ctx, what)
		c.to = r.clock.now()
		cancel()
		if c.waits() && c.Err == nil {
			c.takeLimitsFromAnswer()
		}
		close(c.returned)
		if permit := rep.caller.Permit(c.ID); permit != nil {
			<-permit.Lost()
			c.lost = r.clock.now()
		}
	})
	return c
}

func (l leaving) context() (context.Context, context.CancelFunc) {
	if l.after > 0 && !l.canceled {
		return context.WithTimeout(context.Background(), l.after)
	}
	ctx, cancel := context.WithCancel(context.Background())
	if l.canceled {
		time.AfterFunc(l.after, cancel)
	}
	return ctx, cancel
}

// finish lets faults and leases end, has a new replica look at every key, and stops everything. The
// bubble fails the test if a goroutine is left.
func (r *run) finish() {
	var longestLease time.Duration
	for _, rep := range r.replicas {
		longestLease = max(longestLease, rep.leaseAge)
	}
	auditor := r.addReplica(options{mode: model.FailureMode{Kind: model.FailClosed}, delay: longestDelay}, 0)
	for _, pause := range []time.Duration{timeout, longestLease + 2*timeout, r.period + 2*recovery, longestWait} {
		time.Sleep(pause)
		r.peekAll(auditor)
	}
	r.closed = r.clock.now()
	for _, rep := range r.replicas {
		rep.limiter.Close()
		rep.client.Close()
	}
	r.running.Wait()
	time.Sleep(time.Minute) // for what is still on the links
	for _, s := range r.servers {
		s.redis.Close()
	}
}

func (r *run) peekAll(rep *replica) {
	for _, key := range r.keys {
		for _, plans := range r.plans {
			<-r.begin(rep, model.Call{Verb: model.Peek, Requests: []model.Request{{Key: key, Limit: plans[0]}}}, leaving{}).returned
		}
	}
}

func (c *record) hasReturned() bool {
	select {
	case <-c.returned:
		return true
	default:
		return false
	}
}
