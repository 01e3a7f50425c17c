package redislimit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/overrides"
)

func TestTheManualsACLIsEnough(t *testing.T) {
	t.Parallel()
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		restrict(t, server)
		useEverything(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: redistest.ManualsUser, Password: redistest.ManualsPassword}))
	})
	t.Run("Cluster", func(t *testing.T) {
		t.Parallel()
		cluster := redistest.StartCluster(t, 3, 0)
		for _, server := range cluster.Servers {
			restrict(t, server)
		}
		cluster.BeginMigration(t, "0") // its new keys are reached by ASK
		useEverything(t, redis.NewClusterClient(&redis.ClusterOptions{
			Addrs: cluster.Addrs(), Username: redistest.ManualsUser, Password: redistest.ManualsPassword,
		}))
	})
}

// restrict adds the manual's user. The test fails if the server denies that user anything,
// since a denied command can also cost speed without failing a call.
func restrict(t *testing.T, server *redistest.Server) {
	admin := server.Client(t)
	redistest.AddManualsUser(t, server)
	t.Cleanup(func() {
		const all = 128
		denials, err := admin.ACLLog(context.Background(), all).Result()
		noError(t, err)
		for _, denial := range denials {
			// go-redis names itself with CLIENT, and ignores the answer.
			if !strings.HasPrefix(denial.Object, "client") {
				t.Errorf("the manual's ACL denies the %s %s", denial.Reason, denial.Object)
			}
		}
	})
}

// useEverything makes each kind of call on each kind of limit, with several keys at once.
func useEverything(t *testing.T, client redis.UniversalClient) {
	defer client.Close()
	ctx := t.Context()
	store, err := overrides.Open(ctx, client)
	noError(t, err)
	defer store.Close()
	noError(t, store.Set(ctx, overrides.Override{Key: "0", Limit: "rate", N: 20}))
	noError(t, store.Delete(ctx, "0", "rate"))
	_, err = store.Replicas(ctx)
	noError(t, errors.Join(err, store.Err()))

	limiter := onClient(t, client, redislimit.WithTimeout(10*time.Second))
	pool := redislimit.FairShare("pool", 1, time.Hour, 100)
	limits := []redislimit.Limit{
		redislimit.TokenBucket("rate", 1, time.Hour, 10),
		redislimit.FixedWindow("rate", 10, time.Hour),
		redislimit.SlidingLog("rate", 10, time.Hour),
		redislimit.Concurrency("permits", 10, time.Hour),
		pool.For("member", 1),
	}
	var callers sync.WaitGroup
	for i := range 20 {
		callers.Go(func() {
			key := fmt.Sprint(i)
			for _, limit := range limits {
				if err := useLimit(ctx, limiter, key, limit); err != nil {
					t.Errorf("%v: %v", limit, err)
				}
			}
		})
	}
	callers.Wait()
	for _, err := range limiter.Scan(ctx, pool.WholePool()) {
		noError(t, err)
	}
	for i := range 50 { // enough members for the pool to look for idle ones
		_, err := limiter.Allow(ctx, "0", pool.For(fmt.Sprint(i), 1))
		noError(t, err)
	}
	noError(t, limiter.Reset(ctx, "0", pool.WholePool()))
}

func useLimit(ctx context.Context, limiter *redislimit.Limiter, key string, limit redislimit.Limit) error {
	request := redislimit.Request{Key: key, Limit: limit}
	other := redislimit.Request{Key: "other " + key, Limit: redislimit.FixedWindow("other", 1000, time.Hour)}
	var errs []error
	for i := range 4 {
		permit, d, err := limiter.AcquireAll(ctx, request, other)
		switch {
		case err != nil || !d.Allowed:
			return fmt.Errorf("not admitted: %w", err)
		case permit == nil:
			errs = append(errs, limiter.Settle(ctx, &d.Parts[0], int64(i)))
		case i%2 == 0:
			errs = append(errs, permit.Release(ctx))
		}
	}
	_, err := limiter.Peek(ctx, key, limit)
	return errors.Join(append(errs, err, limiter.Block(ctx, key, limit, time.Hour), limiter.Unblock(ctx, key, limit),
		limiter.Reset(ctx, key, limit))...)
}
