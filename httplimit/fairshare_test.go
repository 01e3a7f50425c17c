package httplimit_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

var pool = redislimit.FairShare("pool", 30, time.Second, 30)

func byTenant(r *http.Request) (string, error) { return r.Header.Get("Tenant"), nil }

func fromTenant(name string) *http.Request {
	r := newRequest()
	r.Header.Set("Tenant", name)
	return r
}

func TestMiddlewareSharesAPoolAmongItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		l := inMemory(t)
		h := httplimit.Middleware(l, pool, byTenant, logTo(&log))(hello)

		// For 20 s the hog calls ten times as hard as the other, and both want more than half.
		admitted := map[string]int{}
		for i := range 4000 {
			time.Sleep(5 * time.Millisecond)
			tenant := "hog"
			if i%10 == 0 {
				tenant = "small"
			}
			if serve(h, fromTenant(tenant)).Code == http.StatusOK {
				admitted[tenant]++
			}
		}
		if hog, small := admitted["hog"], admitted["small"]; small < 270 || hog < 270 || hog+small > 630 || log.Len() > 0 {
			t.Errorf("admitted %v, want about 300 each; logged %q", admitted, &log)
		}
		if d, err := l.Peek(t.Context(), "global", pool.WholePool()); err != nil || d.Used == 0 {
			t.Errorf("the pool named global was not charged: %+v, %v", d, err)
		}
	})
}

func TestEmptyMemberIsNoKey(t *testing.T) {
	l := inMemory(t)
	for limit, want := range map[redislimit.Limit]int{pool: 400, pool.Shadow(): 200} {
		wantStatuses(t, httplimit.Middleware(l, limit, byTenant)(hello), want)
		wantStatuses(t, httplimit.MiddlewareFunc(l, forUser(limit.For("", 2)))(hello), want)
	}
}

func TestTransportPausesOneMember(t *testing.T) {
	l := inMemory(t)
	rt := &httplimit.Transport{Limiter: l, Limit: pool.For("acme", 1), Base: &upstream{status: 429, header: http.Header{"Retry-After": {"240"}}}}
	_, err := call(t.Context(), rt, "https://a.test/", nil)
	must(t, err)
	for member, want := range map[string]bool{"acme": true, "other": false} {
		if d, err := l.Peek(t.Context(), "a.test", pool.For(member, 1)); err != nil || d.Blocked != want {
			t.Errorf("%s: Blocked is %t, error %v", member, d.Blocked, err)
		}
	}
}
