package faults

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// keysOfPrimary returns n keys that a primary owns.
func keysOfPrimary(t *testing.T, cluster *redistest.Cluster, primary *redistest.Server, n int) (keys []string) {
	t.Helper()
	for i := 0; len(keys) < n; i++ {
		if key := fmt.Sprint(secret, "-", i); cluster.Primary(t, key) == primary {
			keys = append(keys, key)
		}
	}
	return keys
}

// go-redis leaves a redirect's error on a command that it has sent again.
func TestRedirectedCallsWithALostReplyAreChargedOnce(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	keys := keysOfPrimary(t, cluster, cluster.Servers[0], 24)
	auditor := newLimiter(t, cluster.Client(t))
	oldMap, err := cluster.Client(t).ClusterSlots(t.Context()).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7.0
	must(t, err)
	migrations := cluster.BeginMigrations(t, keys...)
	oldNode, newNode := cluster.Link(t, migrations[0].From), cluster.Link(t, migrations[0].To)
	oldNode.Delay(10 * time.Millisecond) // so that the calls meet in the queue
	l := newLimiter(t, closeAtEnd(t, redis.NewClusterClient(&redis.ClusterOptions{
		Dialer:       cluster.Dial,
		ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return oldMap, nil },
	})))

	loseReplies := func(redirect string) {
		lost := 0
		for round := range 12 {
			limit, errs := bucket(fresh(), 10), make([]error, len(keys))
			newNode.DropNextReplies(round % 2 * 3) // the other rounds open connections
			together(t, len(keys), func(i int) error {
				errs[i] = l.admits(t.Context(), keys[i], limit)
				return nil
			})()
			for i, key := range keys {
				if left := auditor.remaining(t, key, limit); left < 9 || left > 9 && errs[i] == nil {
					t.Fatalf("after %s, one call left %d of 10, with error %v", redirect, left, errs[i])
				} else if left == 9 && errs[i] != nil {
					lost++
				}
			}
		}
		if lost == 0 {
			t.Errorf("after %s, no reply was lost", redirect)
		}
	}
	loseReplies("ASK")
	cluster.FinishMigrations(t, migrations...)
	loseReplies("MOVED")
}

func TestHookThatRetriesChargesOnce(t *testing.T) {
	t.Parallel()
	link, client := linked(t)
	client.AddHook(conformance.Around(func(_ []redis.Cmder, send func() error) error {
		if err := send(); err == nil || errors.As(err, new(redis.Error)) {
			return err
		}
		return send()
	}))
	l := newLimiter(t, client)
	l.awaitRedis(t)
	limit := bucket(fresh(), 10)
	link.DropNextReplies(1)
	wantError(t, l.admits(t.Context(), user, limit), redislimit.ErrUnavailable)
	l.wantRemaining(t, limit, 9)
}

// An AutoPipeliner asks for a command's bytes twice, the first time to measure them.
func TestAutoPipelinerIsAClientLikeAnyOther(t *testing.T) {
	t.Parallel()
	client, err := redistest.Shared(t).Client(t).AutoPipeline()
	must(t, err)
	l := newLimiter(t, client)
	keys := someKeys(10)
	if got := race(t, l, 100, keys, bucket(fresh(), 5)); got != 5*len(keys) {
		t.Errorf("%d calls were admitted, want %d", got, 5*len(keys))
	}
}

func TestReplyThatIsNotUnderstoodAdmitsNothing(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(reply string) any{
		"nothing":        func(string) any { return nil },
		"a number":       func(string) any { return int64(1) },
		"a status":       func(string) any { return "OK" },
		"an empty list":  func(string) any { return []any{} },
		"its first half": func(reply string) any { return reply[:len(reply)/2] },
		"itself twice":   func(reply string) any { return reply + reply },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := redistest.Shared(t).Client(t)
			client.AddHook(conformance.Around(func(commands []redis.Cmder, send func() error) error {
				err := send()
				cmd := commands[0].(interface {
					Text() (string, error)
					SetVal(any)
				})
				if reply, textErr := cmd.Text(); err == nil && textErr == nil {
					cmd.SetVal(change(reply))
				}
				return err
			}))
			limit := bucket(fresh(), 10)
			wantError(t, newLimiter(t, client).admits(t.Context(), user, limit), redislimit.ErrUnavailable)
			newLimiter(t, redistest.Shared(t).Client(t)).wantRemaining(t, limit, 9)
		})
	}
}
