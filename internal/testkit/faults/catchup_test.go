package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// usedLocally is what useLocally takes of each limit.
const usedLocally = 7

// useLocally cuts every link, and has FailLocal admit calls that Redis can't have seen.
func useLocally(t *testing.T, d *deployment, l limiter) (requests []redislimit.Request) {
	t.Helper()
	keys := someKeys(15)
	for _, key := range keys {
		eventually(t, "Redis admits", func() error { return l.admits(t.Context(), key, bucket(fresh(), 1)) })
	}
	for _, link := range d.links {
		link.Cut()
	}
	eventually(t, "every breaker is open", func() error {
		together(t, len(keys), func(i int) error {
			_, _ = l.Peek(t.Context(), keys[i], bucket("any", 1))
			return nil
		})()
		return atLeast(len(l.down()), len(l.Stats().Nodes))
	})

	for _, algorithm := range algorithms {
		limit := algorithm(fresh(), 100).OnFailure(redislimit.FailLocal(2))
		for _, key := range keys {
			wantOutcomes(t, "Allow", "A", func() (redislimit.Decision, error) { return l.Allow(t.Context(), key, limit) })
			wantOutcomes(t, "Charge", "A", func() (redislimit.Decision, error) { return l.Charge(t.Context(), key, limit, usedLocally-1) })
			requests = append(requests, redislimit.Request{Key: key, Limit: limit})
		}
	}
	return requests
}

func TestFailLocalChargesRedisAfterwards(t *testing.T) {
	t.Parallel()
	for _, topology := range topologies {
		t.Run(topology.name, func(t *testing.T) {
			t.Parallel()
			d := topology.start(t)
			// A payment that times out is given up, so the timeout is long for a busy machine.
			l, auditor := newLimiter(t, d.linked(), redislimit.WithTimeout(time.Second)), newLimiter(t, d.linked())

			requests := useLocally(t, d, l)
			for _, link := range d.links {
				link.Heal()
			}
			for _, r := range requests {
				eventually(t, "Redis is charged", func() error { return atLeast(auditor.peek(t, r.Key, r.Limit).Used, usedLocally) })
			}

			// A payment whose reply is lost may have counted, so it must not be made again.
			requests = append(requests, useLocally(t, d, l)...)
			for range 25 {
				for _, link := range d.links {
					link.DropNextReplies(1)
				}
				time.Sleep(4 * callerPause)
			}
			for _, link := range d.links {
				link.Heal()
			}
			l.awaitRedis(t)
			time.Sleep(time.Second) // for the payments that are still due
			for _, r := range requests {
				if used := auditor.peek(t, r.Key, r.Limit).Used; used != usedLocally && used != 0 {
					t.Fatalf("%v: %d units were used locally, and Redis has %d", r.Limit, usedLocally, used)
				}
			}
		})
	}
}

func TestFailLocalDoesNotChargeACallThatMayHaveRun(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	l, auditor := newLimiter(t, client, redislimit.WithFailureMode(redislimit.FailLocal(1))), newLimiter(t, redistest.Shared(t).Client(t))
	var limits []redislimit.Limit
	for _, algorithm := range algorithms {
		l.awaitRedis(t)
		limit := algorithm(fresh(), 10)
		link.DropNextReplies(1)
		wantOutcomes(t, fmt.Sprint("a lost reply on ", limit), "A", func() (redislimit.Decision, error) { return l.Allow(t.Context(), user, limit) })
		limits = append(limits, limit)
	}
	time.Sleep(time.Second) // for any payment
	for _, limit := range limits {
		auditor.wantRemaining(t, limit, 9)
	}
}
