package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
)

// A load is the traffic of a cell. Its zero value is the main case: 256 callers
// of Allow, on token buckets of 1,000 an hour, over 100,000 keys picked evenly,
// through the library, to one Redis on loopback.
type load struct {
	algorithm redislimit.Algorithm
	n         int64
	per       time.Duration
	burst     int64 // of a bucket; n by default
	slots     int   // of a sliding window
	penalty   time.Duration

	call     call
	callers  int // in all
	replicas int // limiters, each with a client of its own and its share of the callers
	keys     int
	zipf     bool
	refused  bool // most calls are meant to be refused

	via      transport
	routes   int      // in the rules, for the transport of that name
	gateway  *gateway // for the transport of that name
	place    place
	options  []redislimit.Option
	observed bool // by promlimit

	fill  int           // calls on each key before any is measured; 1 by default
	runIn time.Duration // traffic before each round, for a short window to fill
}

const mainCallers = 256

func (l load) withDefaults() load {
	l.algorithm = cmp.Or(l.algorithm, bucket)
	l.n = cmp.Or(l.n, 1000)
	l.per = cmp.Or(l.per, time.Hour)
	l.slots = cmp.Or(l.slots, 60)
	l.callers = cmp.Or(l.callers, mainCallers)
	l.replicas = cmp.Or(l.replicas, 1)
	l.keys = cmp.Or(l.keys, 100_000)
	l.fill = cmp.Or(l.fill, 1)
	return l
}

// filling returns the load that creates this one's keys.
func (l load) filling() load {
	l.via, l.replicas = library, 1
	if l.call == peek {
		l.call = allow
	}
	return l
}

// tenantN is the n of a turn's key under allowPerTenant.
func (l load) tenantN(t turn) int64 { return l.n + int64(t.index) }

// A call is what a caller does in one turn, which counts as one decision.
type call int

const (
	allow          call = iota
	allowMixed          // AllowN, with costs of 1 to 5
	allowUpTo           // with the same costs
	allowPerTenant      // Allow, with a different n for each key
	allowMember         // Allow on one pool, with the key as its member
	allowAllNested      // a user's limit, its tenant's and a global one
	allowAllOneKey      // three limits of one user
	allowAllQuota       // one user's limit and monthly quota
	peek
	wait           // with room to spare, so that nobody sleeps
	settle         // AllowN, then Settle for less
	acquireRelease // both
	blockReset     // both
)

// A transport is how callers reach the limiter.
type transport int

const (
	library    transport = iota
	middleware           // the HTTP handler, called with no network
	rules                // the same, with the middleware of a rules file
	overHTTP
	overGRPC
	overGateway
)

// A turn is the input of one call.
type turn struct {
	key    string
	index  int // of the key
	count  int // of the caller's earlier turns
	caller int
}

func (t turn) cost() int64 { return int64(1 + t.count%5) }

// tenant is a key that a hundred users share.
func (t turn) tenant() string { return t.key[:len(t.key)-2] }

// everyone is a key that all users share.
func (t turn) everyone() string { return t.key[:tagLength] }

const (
	tagLength = 9
	keyLength = 16 // the tag, then the index
)

// A keyspace is a set of keys that start with a random tag, by which they are
// told from all others on the server. One string holds them all, so that the
// garbage collector has nothing to walk.
type keyspace string

func newKeyspace(size int) keyspace {
	tag := rand.Text()[:tagLength]
	var all strings.Builder
	all.Grow(size * keyLength)
	for i := range size {
		fmt.Fprintf(&all, "%s%0*d", tag, keyLength-tagLength, i)
	}
	return keyspace(all.String())
}

func (k keyspace) turn(index, count, caller int) turn {
	return turn{key: string(k[index*keyLength:][:keyLength]), index: index, count: count, caller: caller}
}

func (k keyspace) tag() string { return string(k[:tagLength]) }

// pattern matches the Redis keys that any limiter makes of these keys.
func (k keyspace) pattern() string { return "*" + k.tag() + "*" }
