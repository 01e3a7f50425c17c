package policy_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

func ExampleWatch() {
	ctx, stop := context.WithCancel(context.Background())
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /login", func(http.ResponseWriter, *http.Request) {})

	dir, err := os.MkdirTemp("", "rules")
	if err != nil {
		log.Fatal(err)
	}
	path := filepath.Join(dir, "rules.yaml")
	err = os.WriteFile(path, []byte(`
limits:
  login: {algorithm: sliding_log, rate: 2/15m}
routes:
  - match: POST /login
    use: [{limit: login, key: ip}]
`), 0o600)
	if err != nil {
		log.Fatal(err)
	}

	watcher, err := policy.Watch(ctx, path, slog.Default())
	if err != nil {
		log.Fatal(err)
	}
	handler := watcher.Middleware(limiter)(mux)
	defer os.RemoveAll(dir)
	defer stop()

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Print(w.Code, " ")
	}
	// Output: 200 200 429
}

func ExampleWithIdentity() {
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	rules, err := policy.Parse([]byte(`
limits:
  exports: {algorithm: quota, rate: 10/day}
plans:
  pro:
    exports: {rate: 500/day}
routes:
  - match: POST /exports
    use: [{limit: exports, key: identity}]
`))
	if err != nil {
		log.Fatal(err)
	}
	limited := rules.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	authenticated := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant, plan := "acme", "pro" // from a session or a token
		ctx := policy.WithIdentity(r.Context(), policy.Identity{Key: tenant, Plan: plan})
		limited.ServeHTTP(w, r.WithContext(ctx))
	})

	w := httptest.NewRecorder()
	authenticated.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/exports", nil))
	fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	// Output: 499
}

func ExampleRules_LimitFor() {
	ctx := context.Background()
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	rules, err := policy.Parse([]byte(`
limits:
  exports:
    algorithm: quota
    rate: 10/day
    overrides:
      acme: {rate: 500/day}
`))
	if err != nil {
		log.Fatal(err)
	}
	tenant := "acme"

	limit, ok := rules.LimitFor("exports", tenant)
	if !ok {
		log.Fatal("the rules have no limit for exports")
	}
	d, err := limiter.Allow(ctx, tenant, limit)

	fmt.Println(d.Allowed, d.Remaining, err)
	// Output: true 499 <nil>
}
