package main

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

var (
	// An outage of Redis needn't take the public pages down with it. The limits
	// that customers pay for fail closed.
	perAddress = redislimit.SlidingWindow("address", 300, 10*time.Minute, 10*time.Second).OnFailure(redislimit.FailOpen())
	perKey     = redislimit.SlidingLog("key", 60, 5*time.Minute)
)

// perPlan has one name for all plans, so an upgrade keeps what was used.
func perPlan(a account) redislimit.Limit {
	return redislimit.Quota("plan", a.monthlyCalls, redislimit.Monthly, time.UTC)
}

func newAPI(limiter *redislimit.Limiter, trustedProxies []netip.Prefix) http.Handler {
	byAddress := httplimit.Middleware(limiter, perAddress, httplimit.ByIP(trustedProxies...))

	// These two are charged together or not at all, so a key that goes too fast
	// doesn't use up its account's month.
	apiKey := httplimit.ByHeader(apiKeyHeader)
	byKeyAndPlan := httplimit.MiddlewareFunc(limiter, func(r *http.Request) ([]redislimit.Request, error) {
		key, err := apiKey(r)
		a := accountOf(r)
		return []redislimit.Request{{Key: key, Limit: perKey}, {Key: a.id, Limit: perPlan(a)}}, err
	})

	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/status", showStatus)
	mux.Handle("GET /v1/account", authenticate(byKeyAndPlan(http.HandlerFunc(showAccount))))
	// It costs the plan nothing, so an account that has used its month can still see that.
	mux.Handle("GET /usage", authenticate(showUsage(limiter)))
	// The address comes before authentication, so it limits guesses at keys too.
	return byAddress(mux)
}

func showStatus(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, "ok")
}

func showAccount(w http.ResponseWriter, r *http.Request) {
	d, _ := httplimit.FromContext(r.Context())
	plan := d.Part("plan")
	fmt.Fprintf(w, "%s has %d of %d calls left this month\n", accountOf(r).id, plan.Remaining, plan.Limit.Max())
}
