package httplimit_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

// exampleLimiter stands in for a limiter made by redislimit.New.
func exampleLimiter() *redislimit.Limiter {
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return time.Unix(1767225600, 0) }))
	if err != nil {
		log.Fatal(err)
	}
	return limiter
}

// printReplies sends n requests, and prints each status and RateLimit header.
func printReplies(h http.Handler, n int) {
	for range n {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-API-Key", "example")
		w := serve(h, r)
		fmt.Println(w.Code, w.Header().Get("RateLimit"))
	}
}

func ExampleMiddleware() {
	limiter := exampleLimiter()
	defer limiter.Close()
	mux := http.NewServeMux()
	mux.Handle("/", hello)

	perAddress := redislimit.TokenBucket("address", 60, time.Minute, 2)
	limited := httplimit.Middleware(limiter, perAddress, httplimit.ByIP())
	server := &http.Server{Addr: ":8080", Handler: limited(mux)}

	printReplies(server.Handler, 3)
	// Output:
	// 200 "address";r=1;t=1
	// 200 "address";r=0;t=1
	// 429 "address";r=0;t=1
}

func ExampleMiddlewareFunc() {
	limiter := exampleLimiter()
	defer limiter.Close()

	byIP, byKey := httplimit.ByIP(), httplimit.ByHeader("X-API-Key")
	limited := httplimit.MiddlewareFunc(limiter, func(r *http.Request) ([]redislimit.Request, error) {
		if r.URL.Path == "/healthz" {
			return nil, nil
		}
		address, addressErr := byIP(r)
		key, keyErr := byKey(r)
		return []redislimit.Request{
			{Key: address, Limit: redislimit.TokenBucket("address", 10, time.Second, 50)},
			{Key: key, Limit: redislimit.Quota("daily", 1000, redislimit.Daily, time.UTC)},
			{Key: key, Limit: redislimit.Concurrency("in-flight", 4, 30*time.Second)},
		}, errors.Join(addressErr, keyErr)
	})

	printReplies(limited(hello), 1)
	// Output:
	// 200 "address";r=49;t=1, "daily";r=999;t=86400, "in-flight";r=3
}

func ExampleByIP() {
	byIP := httplimit.ByIP(netip.MustParsePrefix("10.0.0.0/24")) // the load balancers

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.0.0.7:52110"
	r.Header.Set("X-Forwarded-For", "192.0.2.1, 2001:db8::5") // The client made up the first.
	fmt.Println(byIP(r))
	// Output:
	// 2001:db8::/64 <nil>
}

// Only failed logins count.
func ExampleFromContext() {
	limiter := exampleLimiter()
	defer limiter.Close()
	passwordIsRight := func(*http.Request) bool { return true }

	attempts := httplimit.Middleware(limiter, redislimit.SlidingLog("login", 5, time.Hour), httplimit.ByIP())
	login := attempts(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !passwordIsRight(r) {
			http.Error(w, "wrong password", http.StatusForbidden)
			return
		}
		if d, ok := httplimit.FromContext(r.Context()); ok {
			if err := limiter.Settle(r.Context(), d, 0); err != nil {
				log.Print(err)
			}
		}
	}))

	printReplies(login, 2)
	// Output:
	// 200 "login";r=4;t=3600
	// 200 "login";r=4;t=3600
}

func ExampleTransport() {
	limiter := exampleLimiter()
	defer limiter.Close()
	partner := httptest.NewServer(hello)
	defer partner.Close()

	client := &http.Client{
		Timeout: 30 * time.Second,
		Transport: &httplimit.Transport{
			Limiter: limiter,
			Limit:   redislimit.TokenBucket("partner", 10, time.Second, 10),
		},
	}

	resp, err := client.Get(partner.URL)
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output:
	// 200 OK
}
