package faults

import (
	"errors"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// replace gives a limit's key another value, by a command such as SET.
func replace(t *testing.T, l limiter, admin *redis.Client, limit redislimit.Limit, command, value string) (key string) {
	t.Helper()
	eventually(t, "the key is made", func() error { return l.admits(t.Context(), user, limit) })
	key = storedKey(t, admin, limit)
	must(t, admin.Del(t.Context(), key).Err())
	must(t, admin.Do(t.Context(), command, key, value).Err())
	return key
}

func TestDamagedKeysHealUnderLoad(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	tr := startTraffic(t, func() redis.UniversalClient { return server.Client(t) })
	l, admin := tr.limiters[0], server.Client(t)

	var damaged []redislimit.Limit
	for _, algorithm := range algorithms {
		for _, damage := range [][2]string{{"LPUSH", "item"}, {"SET", "not a limiter's value"}, {"SET", ""}, {"SET", "\xf1\x00"}} {
			limit := algorithm(fresh(), 100)
			replace(t, l, admin, limit, damage[0], damage[1])
			if err := l.admits(t.Context(), user, limit); !errors.Is(err, redislimit.ErrUnavailable) {
				t.Errorf("%v after %q: got error %v, want ErrUnavailable", limit, damage, err)
			}
			damaged = append(damaged, limit)
		}
	}
	for _, limit := range damaged {
		eventually(t, "a damaged key heals", func() error { return l.admits(t.Context(), user, limit) })
	}
	tr.finish(dataKept)
}

func TestDamagedKeyFailsOnlyItsOwnCallers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	admin := server.Client(t)
	l := newLimiter(t, server.Client(t))
	limit := bucket(fresh(), 1000)
	// A later release's value is the one damage that doesn't heal meanwhile.
	const later = "v2 of a later release"
	key := replace(t, l, admin, limit, "SET", later)

	const callers = 200
	server.Pause(t) // so that good and bad keys share batches
	wait := l.pileUp(t, callers, func(i int) error {
		if i%2 == 0 {
			return l.admits(t.Context(), fmt.Sprint(secret, i), limit)
		}
		wantError(t, l.admits(t.Context(), user, limit), redislimit.ErrUnavailable)
		return nil
	})
	server.Resume(t)
	wait()

	for range 20 {
		d, err := l.Allow(t.Context(), user, limit.OnFailure(redislimit.FailOpen()))
		if err != nil || !d.Allowed || !d.Degraded {
			t.Fatalf("FailOpen on the damaged key: %+v, %v", d, err)
		}
	}
	if down := l.down(); len(down) > 0 {
		t.Errorf("one key's errors opened the breaker of %v", down)
	}
	if value, ttl := admin.Get(t.Context(), key).Val(), admin.TTL(t.Context(), key).Val(); value != later || ttl != -1 {
		t.Errorf("the later release's key now holds %q with a TTL of %v", value, ttl)
	}
	must(t, l.Reset(t.Context(), user, limit))
	must(t, l.admits(t.Context(), user, limit))
}
