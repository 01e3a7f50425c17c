package httplimit_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

func ExampleMiddleware() {
	// A service calls redislimit.New. This clock stands still.
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return time.Unix(1767225600, 0) }))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})

	perAddress := redislimit.TokenBucket("address", 60, time.Minute, 2)
	limited := httplimit.Middleware(limiter, perAddress, httplimit.ByIP())
	server := &http.Server{Addr: ":8080", Handler: limited(mux)}

	for range 3 {
		reply := httptest.NewRecorder()
		server.Handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(reply.Code, reply.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 200 1
	// 200 0
	// 429 0
}

func ExampleMiddlewareFunc() {
	limiter, err := redislimit.NewInMemory(redislimit.WithClock(func() time.Time { return time.Unix(1767225600, 0) }))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	byIP, byKey := httplimit.ByIP(), httplimit.ByHeader("X-API-Key")
	limited := httplimit.MiddlewareFunc(limiter, func(r *http.Request) ([]redislimit.Request, error) {
		address, addressErr := byIP(r)
		key, keyErr := byKey(r)
		return []redislimit.Request{
			{Key: address, Limit: redislimit.TokenBucket("address", 10, time.Second, 50)},
			{Key: key, Limit: redislimit.Quota("daily", 1000, redislimit.Daily, time.UTC)},
		}, errors.Join(addressErr, keyErr)
	})

	r, reply := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set("X-API-Key", "example")
	limited(http.NotFoundHandler()).ServeHTTP(reply, r)
	fmt.Println(reply.Header().Get("RateLimit"))
	// Output:
	// "address";r=49;t=1, "daily";r=999;t=86400
}

func ExampleByIP() {
	byIP := httplimit.ByIP(netip.MustParsePrefix("10.244.0.0/16")) // the ingress's pods

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = "10.244.0.7:52110"
	r.Header.Set("X-Forwarded-For", "192.0.2.1, 2001:db8::5") // The client made up the first.
	fmt.Println(byIP(r))
	// Output:
	// 2001:db8::/64 <nil>
}

// A reply from the cache gives its unit back.
func ExampleFromContext() {
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	const cached = true
	limited := httplimit.Middleware(limiter, redislimit.SlidingLog("search", 1, time.Hour), httplimit.ByIP())
	search := limited(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if d, ok := httplimit.FromContext(r.Context()); ok && cached {
			if err := limiter.Settle(r.Context(), d.Part("search"), 0); err != nil {
				log.Print(err)
			}
		}
	}))

	for range 2 {
		reply := httptest.NewRecorder()
		search.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(reply.Code)
	}
	// Output:
	// 200
	// 200
}

func ExampleTransport() {
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	partner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer partner.Close()

	transport := &httplimit.Transport{Limiter: limiter, Limits: []redislimit.Limit{
		redislimit.TokenBucket("partner", 10, time.Second, 10),
		redislimit.Concurrency("partner-calls", 4, 30*time.Second),
	}}
	client := &http.Client{Transport: transport, Timeout: 30 * time.Second}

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

// Every replica pauses once the upstream says that nothing remains.
func ExampleTransport_pause() {
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	partner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset", fmt.Sprint(time.Now().Add(20*time.Minute).Unix()))
	}))
	defer partner.Close()
	transport := &httplimit.Transport{Limiter: limiter, Limit: redislimit.TokenBucket("partner", 10, time.Second, 10)}

	transport.MaxBlock = time.Hour
	transport.Pause = func(resp *http.Response) time.Duration {
		reset, err := strconv.ParseInt(resp.Header.Get("X-RateLimit-Reset"), 10, 64)
		if err != nil || resp.Header.Get("X-RateLimit-Remaining") != "0" {
			return 0
		}
		return time.Until(time.Unix(reset, 0))
	}

	client := &http.Client{Transport: transport, Timeout: 10 * time.Minute}
	for range 2 {
		if resp, err := client.Get(partner.URL); err == nil {
			resp.Body.Close()
			fmt.Println(resp.Status)
		} else if errors.Is(err, context.DeadlineExceeded) {
			fmt.Println("not sent: the pause outlasts the timeout")
		}
	}
	// Output:
	// 200 OK
	// not sent: the pause outlasts the timeout
}
