package overrides

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

func TestAnOverrideChangesOneKeysLimit(t *testing.T) {
	_, client, _ := startMiniredis(t)
	s, other := open(t, client), redislimit.FixedWindow("other", 5, time.Minute)
	must(t, s.Set(t.Context(), Override{Key: "acme", Limit: "api", N: 100}))
	must(t, s.Set(t.Context(), Override{Key: "globex", Limit: "api", N: 100, Max: 7}))

	for _, c := range []struct {
		key         string
		limit, want redislimit.Limit
	}{
		{"acme", api, redislimit.TokenBucket("api", 100, time.Hour, 200)},
		{"globex", api, redislimit.TokenBucket("api", 100, time.Hour, 7)},
		{"acme", other, other},
		{"initech", api, api},
	} {
		if got := s.Override(c.key, c.limit); got != c.want {
			t.Errorf("%s: got %v, want %v", c.key, got, c.want)
		}
	}
	must(t, s.Delete(t.Context(), "acme", "api"))
	must(t, s.Delete(t.Context(), "acme", "api"))
	if got := s.Override("acme", api); got != api {
		t.Errorf("after Delete: got %v", got)
	}
}

func TestBansAndOverridesReachTheLimiter(t *testing.T) {
	_, client, now := startMiniredis(t)
	s := open(t, client)
	limiter, err := redislimit.New(client, redislimit.WithOverrides(s), redislimit.WithTimeout(time.Minute))
	must(t, err)
	defer limiter.Close()
	allow := func(limit redislimit.Limit) redislimit.Decision {
		t.Helper()
		d, err := limiter.Allow(t.Context(), "acme", limit)
		must(t, err)
		return d
	}
	other := redislimit.Unlimited("other")

	allow(api)
	must(t, s.Set(t.Context(), Override{Key: "acme", Limit: "api", N: 100}))
	if d := allow(api); d.Used != 2 || d.Remaining != 198 {
		t.Errorf("with an override: %+v", d)
	}
	must(t, s.Set(t.Context(), Override{Key: "acme", Ban: true, Until: now.Add(time.Hour)}))
	for _, limit := range []redislimit.Limit{api, other} {
		if d := allow(limit); d.Allowed || !d.Blocked || d.RetryAfter.Round(10*time.Minute) != time.Hour {
			t.Errorf("with a ban: %+v", d)
		}
	}
	if d := allow(api.Shadow()); !d.Allowed || d.Shadowed {
		t.Errorf("a shadow, with a ban: %+v", d)
	}
	must(t, s.Delete(t.Context(), "acme", ""))
	must(t, s.Set(t.Context(), Override{Key: "acme", Limit: "other", Ban: true}))
	if d := allow(api); d.Used != 3 || allow(other).Allowed {
		t.Errorf("with a ban under another limit: %+v", d)
	}
}

func TestAMemberIsBannedButOnlyAPoolIsResized(t *testing.T) {
	_, client, _ := startMiniredis(t)
	s := open(t, client)
	limiter, err := redislimit.NewInMemory(redislimit.WithOverrides(s))
	must(t, err)
	defer limiter.Close()
	must(t, s.SetAll(t.Context(), []Override{
		{Key: "pool", Limit: "gpus", N: 20}, {Key: "raised", Limit: "gpus", N: 99},
		{Key: "banned", Ban: true}, {Key: Conceal("concealed"), Limit: "gpus", Ban: true}, {Key: "elsewhere", Limit: "api", Ban: true},
	}))
	for member, allowed := range map[string]bool{"raised": true, "banned": false, "concealed": false, "elsewhere": true} {
		d, err := limiter.Allow(t.Context(), "pool", redislimit.FairShare("gpus", 10, time.Hour, 50).For(member, 1))
		if err != nil || d.Allowed != allowed || d.Limit.Max() != 100 {
			t.Errorf("%s: got %+v, %v", member, d, err)
		}
	}
}

func TestKeysAndNotesStayText(t *testing.T) {
	_, client, now := startMiniredis(t)
	var want []Override
	for _, key := range []string{"\x00\xff", " ", "%7B", "a&limit=b", "a+b c", "{a}", "é\n"} {
		want = append(want, Override{Key: key, Limit: "api", N: 1e12, Max: 1e8, Until: now.Add(time.Hour + 1), Note: key})
	}
	must(t, open(t, client).SetAll(t.Context(), want))
	wantAll(t, open(t, client), want...)
}

func TestALongKeyIsStoredAsItsHash(t *testing.T) {
	server, client, _ := startMiniredis(t)
	s, key := open(t, client), strings.Repeat("secret", 50)
	must(t, s.Set(t.Context(), Override{Key: key, Limit: "api", N: 30}))
	if got := s.Override(key, api).Max(); got != 60 || strings.Contains(server.Dump(), "secret") {
		t.Errorf("Max is %d, and Redis holds %s", got, server.Dump())
	}

	limiter, err := redislimit.NewInMemory()
	must(t, err)
	defer limiter.Close()
	_, err = limiter.Allow(t.Context(), key, api)
	must(t, err)
	for d, err := range limiter.Scan(t.Context(), api) {
		must(t, err)
		must(t, s.Delete(t.Context(), d.Key, "api"))
	}
	wantAll(t, s)
}

func TestAConcealedKey(t *testing.T) {
	server, client, _ := startMiniredis(t)
	s, concealed := open(t, client), Override{Key: Conceal("secret"), Limit: "api", N: 30, Max: 5}
	must(t, s.SetAll(t.Context(), append([]Override{concealed}, numbered(0, 200)...))) // The table grows.
	if got := s.Override("secret", api).Max(); got != 5 || strings.Contains(server.Dump(), "secret") {
		t.Errorf("Max is %d, or Redis holds the key", got)
	}
	if got := s.Of("secret"); len(got) != 1 || got[0] != concealed {
		t.Errorf("Of gives %v", got)
	}
	must(t, s.Set(t.Context(), Override{Key: "secret", Limit: "api", N: 100}))
	if got := s.Override("secret", api).Max(); got != 200 {
		t.Errorf("Max is %d, want that of the key's own override", got)
	}
}

func TestUntilGoesByRedissClock(t *testing.T) {
	server, client, now := startMiniredis(t)
	s := openStill(t, client)
	raise := Override{Key: "acme", Limit: "api", N: 100, Until: now.Add(time.Hour)}
	must(t, s.Set(t.Context(), raise))
	wantAll(t, s, raise)
	if left := time.Until(s.clock.local(raise.Until.UnixMicro())); left > time.Hour+time.Second || left < 59*time.Minute {
		t.Errorf("by the local clock it ends in %v, want an hour", left)
	}

	server.SetTime(raise.Until)
	must(t, s.refresh(t.Context()))
	eventually(t, "its end", func() bool { return s.Override("acme", api) == api })
	wantAll(t, s)
	if err := s.Set(t.Context(), raise); !errors.Is(err, redislimit.ErrInvalid) {
		t.Errorf("an Until that has passed: got %v", err)
	}

	must(t, s.Set(t.Context(), Override{Key: "globex", Ban: true, Until: time.Date(99999, 1, 1, 0, 0, 0, 0, time.UTC)}))
	wantAll(t, s, Override{Key: "globex", Ban: true})
	if members, _ := server.ZMembers("rl:overrides"); strings.Contains(fmt.Sprint(members), "o:key=acme") {
		t.Errorf("a write left the override that had ended: %q", members)
	}
}

func TestSweepsRemoveWhatHasEnded(t *testing.T) {
	server, client, now := startMiniredis(t)
	s, list := openStill(t, client), numbered(0, 50)
	for i := range list[1:] {
		list[i+1].Until = now.Add(time.Hour)
	}
	must(t, s.SetAll(t.Context(), list))
	if s.sweep(t.Context()) {
		t.Error("it swept before anything had ended")
	}
	server.SetTime(now.Add(2 * time.Hour))
	sweeps := 0
	for s.sweep(t.Context()) {
		sweeps++
	}
	if size := s.table.Load().size; sweeps < 2 || size != 1 {
		t.Errorf("%d sweeps left %d entries, want several and 1", sweeps, size)
	}
	wantAll(t, open(t, client), list[0])
}

func TestAnOverrideEndsDuringAnOutage(t *testing.T) {
	server, client, now := startMiniredis(t)
	s := open(t, client)
	must(t, s.Set(t.Context(), Override{Key: "acme", Limit: "api", N: 100, Until: now.Add(300 * time.Millisecond)}))
	server.Close()
	eventually(t, "its end", func() bool { return s.Override("acme", api) == api })
}

func TestTheKeyOutlivesItsLastOverrideByADay(t *testing.T) {
	server, client, now := startMiniredis(t)
	s := open(t, client)
	wantTTL := func(want time.Duration) {
		t.Helper()
		if got := server.TTL("rl:overrides"); got != want+24*time.Hour {
			t.Errorf("the TTL is %v, want a day more than %v", got, want)
		}
	}
	must(t, s.Set(t.Context(), Override{Key: "a", Ban: true}))
	must(t, s.Set(t.Context(), Override{Key: "b", Ban: true, Until: now.Add(time.Hour)}))
	wantTTL(century)
	must(t, s.Delete(t.Context(), "a", ""))
	wantTTL(time.Hour)
	must(t, s.Delete(t.Context(), "b", ""))
	wantTTL(0)
	if got := server.TTL("rl:followers"); got != markLife {
		t.Errorf("the marks' TTL is %v", got)
	}
}

func TestBadOverridesAreRefusedWhole(t *testing.T) {
	server, client, now := startMiniredis(t)
	s := open(t, client, WithoutMark())
	for want, o := range map[string]Override{
		"key is empty":       {Limit: "api", N: 1},
		"names no limit":     {Key: "secret", N: 1},
		"without numbers":    {Key: "secret", N: 1, Ban: true},
		"limit name":         {Key: "secret", Limit: "a b", N: 1},
		"n is 0":             {Key: "secret", Limit: "api"},
		"n is -1":            {Key: "secret", Limit: "api", N: -1, Ban: true},
		"n is 1000000000001": {Key: "secret", Limit: "api", N: 1e12 + 1},
		"max is -1":          {Key: "secret", Limit: "api", N: 1, Max: -1},
		"a max and no n":     {Key: "secret", Limit: "api", Max: 1, Ban: true},
		"note has 1025":      {Key: "secret", Ban: true, Note: strings.Repeat("x", MaxNote+1)},
		"ends at 2020":       {Key: "secret", Ban: true, Until: now.Add(-time.Second)},
	} {
		err := s.SetAll(t.Context(), append(numbered(0, 2*writeBatch), o))
		if !errors.Is(err, redislimit.ErrInvalid) || !strings.Contains(err.Error(), want) ||
			!strings.HasPrefix(err.Error(), "override 201: ") || strings.Contains(err.Error(), "secret") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if keys := server.Keys(); len(keys) > 0 {
		t.Errorf("Redis holds %q", keys)
	}
}

func TestOpenChecksItsArguments(t *testing.T) {
	_, client, _ := startMiniredis(t)
	for _, opt := range []Option{nil, WithPrefix(""), WithPrefix("{a}"), WithTimeout(0)} {
		if _, err := Open(t.Context(), client, opt); !errors.Is(err, redislimit.ErrInvalid) {
			t.Errorf("got %v", err)
		}
	}
	for _, client := range []redis.UniversalClient{nil, (*redis.Client)(nil)} {
		if _, err := Open(t.Context(), client); !errors.Is(err, redislimit.ErrInvalid) {
			t.Errorf("got %v", err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Open(ctx, client); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestAFullStoreRefusesOnlyNewOverrides(t *testing.T) {
	server, client, now := startMiniredis(t)
	s := openStill(t, client)
	s.capacity = 150
	if err := s.SetAll(t.Context(), numbered(0, 151)); !errors.Is(err, ErrFull) || len(server.Keys()) > 0 {
		t.Fatalf("got %v, and Redis holds %q", err, server.Keys())
	}
	must(t, s.SetAll(t.Context(), numbered(0, 149)))
	must(t, s.Set(t.Context(), Override{Key: "brief", Ban: true, Until: now.Add(time.Hour)}))
	if err := s.SetAll(t.Context(), numbered(148, 2)); !errors.Is(err, ErrFull) {
		t.Fatalf("got %v", err)
	}
	must(t, s.SetAll(t.Context(), numbered(0, 149)))
	server.SetTime(now.Add(2 * time.Hour))
	must(t, s.SetAll(t.Context(), numbered(148, 2)))
	wantAll(t, s, numbered(0, 150)...)
}

func TestAClosedStoreKeepsItsCopy(t *testing.T) {
	_, client, _ := startMiniredis(t)
	s := open(t, client)
	must(t, s.SetAll(t.Context(), numbered(0, 1)))
	must(t, s.Close())
	_, replicasErr := s.Replicas(t.Context())
	for _, err := range []error{s.Err(), s.SetAll(t.Context(), numbered(1, 1)), s.Delete(t.Context(), "a", ""), replicasErr} {
		if !errors.Is(err, redislimit.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	wantAll(t, s, numbered(0, 1)...)
}

func TestReplicas(t *testing.T) {
	server, client, now := startMiniredis(t)
	tool := open(t, client, WithoutMark())
	want := func(following, current int) {
		t.Helper()
		eventually(t, fmt.Sprint(current, " of ", following), func() bool {
			got, err := tool.Replicas(t.Context())
			must(t, err)
			return got == Replicas{following, current}
		})
	}
	want(0, 0)
	live, stuck := open(t, client), openStill(t, client)
	stuck.noMark = false
	stuck.renewMark(t.Context())
	open(t, client, WithPrefix("other"))
	want(2, 2)
	must(t, tool.Set(t.Context(), Override{Key: "acme", Ban: true}))
	want(2, 1)
	live.Close()
	want(1, 0)
	server.SetTime(now.Add(markLife))
	want(0, 0)
}
