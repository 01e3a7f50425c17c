package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A place is where a limiter keeps its state.
type place int

const (
	loopback place = iota
	slowLink       // the same server, with linkDelay added to each round trip
	cluster        // three primaries
	inMemory
	outage // a server that has crashed
)

const linkDelay = time.Millisecond

var errSkipped = errors.New("skipped")

// servers starts each place when a cell first needs it.
type servers struct {
	url      string // of the standalone server
	borrowed bool   // it is the user's
	sites    map[place]func() *site
}

func newServers(t redistest.TB, url string) (*servers, error) {
	// A container's published port goes through a proxy, which would be measured too.
	if err := os.Setenv("REDISLIMIT_TEST_IMAGE", "none"); err != nil {
		return nil, err
	}
	var options *redis.Options
	if url == "" {
		options = &redis.Options{Addr: redistest.Start(t).Addr}
	} else {
		var err error
		if options, err = redis.ParseURL(url); err != nil {
			return nil, fmt.Errorf("-redis: %w", err)
		}
	}
	admin := dialer(*options)(0).(*redis.Client)
	t.Cleanup(func() { admin.Close() })
	nodes := []*redis.Client{admin}

	return &servers{url: cmp.Or(url, "redis://"+options.Addr), borrowed: url != "", sites: map[place]func() *site{
		loopback: func() *site { return &site{dial: dialer(*options), nodes: nodes} },
		inMemory: func() *site { return &site{} },
		slowLink: sync.OnceValue(func() *site {
			link := redistest.StartLink(t, options.Addr)
			link.Delay(linkDelay)
			linked := *options
			linked.Addr = link.Addr
			return &site{dial: dialer(linked), nodes: nodes}
		}),
		cluster: sync.OnceValue(func() *site {
			c := redistest.StartCluster(t, 3, 0)
			s := &site{dial: func(poolSize int) redis.UniversalClient {
				return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), PoolSize: poolSize})
			}}
			for _, server := range c.Servers {
				s.nodes = append(s.nodes, server.Client(t))
			}
			return s
		}),
		outage: sync.OnceValue(func() *site {
			logging.Disable() // go-redis logs every failed dial
			server := redistest.Start(t)
			server.Stop(t)
			return &site{dial: dialer(redis.Options{Addr: server.Addr})}
		}),
	}}, nil
}

func (s *servers) site(p place) (*site, error) {
	if s.borrowed && (p == cluster || p == outage) {
		return nil, fmt.Errorf("%w with -redis: it needs servers of its own", errSkipped)
	}
	return s.sites[p](), nil
}

func dialer(options redis.Options) func(poolSize int) redis.UniversalClient {
	return func(poolSize int) redis.UniversalClient {
		own := options
		own.PoolSize = poolSize
		return redis.NewClient(&own)
	}
}

// A program owns servers as a test would.
type program struct{ cleanups []func() }

func (p *program) Helper()          {}
func (p *program) Cleanup(f func()) { p.cleanups = append(p.cleanups, f) }

func (p *program) Errorf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	p.cleanUp()
	os.Exit(1)
}

func (p *program) Skipf(format string, args ...any) {
	p.Fatalf(format+"; install Redis, or name a server with -redis", args...)
}

func (p *program) cleanUp() {
	for _, f := range slices.Backward(p.cleanups) {
		f()
	}
}
