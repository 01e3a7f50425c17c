package httplimit_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

type overrideFunc func(key string, limit redislimit.Limit) redislimit.Limit

func (f overrideFunc) Override(key string, limit redislimit.Limit) redislimit.Limit {
	return f(key, limit)
}

// banningAll bans every key for an hour from now.
func banningAll() redislimit.Option {
	until := time.Now().Add(time.Hour)
	return redislimit.WithOverrides(overrideFunc(func(_ string, limit redislimit.Limit) redislimit.Limit { return limit.Ban(until) }))
}

func TestHeadersShowAnOverride(t *testing.T) {
	raised := redislimit.WithOverrides(overrideFunc(func(_ string, limit redislimit.Limit) redislimit.Limit { return limit.Resize(60, 0) }))
	bucket, permits := redislimit.TokenBucket("api", 6, time.Minute, 2), redislimit.Concurrency("jobs", 1, time.Minute)
	for _, c := range []struct {
		limits []redislimit.Limit
		want   fields
	}{
		{[]redislimit.Limit{bucket}, fields{`"api";q=60;w=60`, `"api";r=19;t=1`, "20", "19", unix(1), ""}},
		{[]redislimit.Limit{permits}, fields{`"jobs";q=60;qu="concurrent-requests"`, `"jobs";r=59`, "60", "59", unix(60), ""}},
		{[]redislimit.Limit{bucket, permits}, fields{
			`"api";q=60;w=60, "jobs";q=60;qu="concurrent-requests"`, `"api";r=19;t=1, "jobs";r=59`, "20", "19", unix(1), "",
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			wantFields(t, get(httplimit.MiddlewareFunc(inMemory(t, raised), forUser(c.limits...))(hello)).Header(), c.want)
		})
	}
}

func TestBanRefusesUnderEveryLimit(t *testing.T) {
	free, permits := redislimit.Unlimited("free"), redislimit.Concurrency("jobs", 1, time.Minute)
	for _, limits := range [][]redislimit.Limit{{free}, {roomy}, {permits}, {free, roomy.Shadow()}, {permits.Shadow(), free}} {
		synctest.Test(t, func(t *testing.T) {
			l := inMemory(t, banningAll())
			limited := httplimit.MiddlewareFunc(l, forUser(limits...))
			if len(limits) == 1 {
				limited = httplimit.Middleware(l, limits[0], byUser)
			}
			w := get(limited(hello))
			enforced := limits[slices.IndexFunc(limits, func(limit redislimit.Limit) bool { return !limit.IsShadow() })]
			if p := wantProblem(t, w, 429); w.Header().Get("Retry-After") != "3600" || !slices.Equal(p.Violated, []string{enforced.Name()}) {
				t.Errorf("%v: got %+v with the headers %v", limits, p, w.Header())
			}

			u := &upstream{status: 200}
			_, err := call(bounded(t), &httplimit.Transport{Limiter: l, Limits: limits, Base: u}, "https://a.test/", nil)
			if !errors.Is(err, context.DeadlineExceeded) || len(u.calls) > 0 {
				t.Errorf("%v: a Transport sent %d calls, with the error %v", limits, len(u.calls), err)
			}

			time.Sleep(time.Hour)
			wantStatuses(t, limited(hello), 200)
		})
	}
}

func TestBanMissesShadowsAndRequestsWithNoKey(t *testing.T) {
	l := inMemory(t, banningAll())
	wantStatuses(t, httplimit.Middleware(l, roomy.Shadow(), byUser)(hello), 200)
	wantStatuses(t, httplimit.Middleware(l, roomy.Shadow(), httplimit.ByHeader("X-API-Key"))(hello), 200)
	wantStatuses(t, httplimit.Middleware(l, redislimit.Unlimited("free"), httplimit.ByHeader("X-API-Key"))(hello), 200)
}
