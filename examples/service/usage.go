package main

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/redislimit/redislimit"
)

// A usage is an account's month so far.
type usage struct {
	Account   string    `json:"account"`
	Used      int64     `json:"used"`
	Limit     int64     `json:"limit"`
	Remaining int64     `json:"remaining"`
	Blocked   bool      `json:"blocked"`
	PeriodEnd time.Time `json:"period_end"`
}

func showUsage(limiter *redislimit.Limiter) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		a := accountOf(r)
		d, err := limiter.Peek(r.Context(), a.id, perPlan(a))
		if err != nil {
			http.Error(w, "usage is unavailable", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		// Used stays true while the account is blocked, and d.Limit has its override.
		_ = json.NewEncoder(w).Encode(usage{ // It fails only if the client has left.
			Account: a.id, Used: d.Used, Limit: d.Limit.Max(), Remaining: d.Remaining, Blocked: d.Blocked, PeriodEnd: d.PeriodEnd.UTC(),
		})
	}
}
