package httplimit_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

// A discardWriter keeps the headers and drops the rest.
type discardWriter struct{ header http.Header }

func (w *discardWriter) Header() http.Header       { return w.header }
func (*discardWriter) WriteHeader(int)             {}
func (*discardWriter) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkOwnWork times all that the middleware does for an admitted request
// but the trip to Redis. Its limits are Unlimited, which are decided at once
// but set no headers, so the handler sets those of a real decision. Subtract
// "handler alone" from the rest.
func BenchmarkOwnWork(b *testing.B) {
	l, free := inMemory(b), redislimit.Unlimited("api")
	perSecond := redislimit.Request{Key: "user", Limit: redislimit.TokenBucket("api", 100, time.Second, 200)}
	perDay := redislimit.Request{Key: "user", Limit: redislimit.Quota("daily", 100_000, redislimit.Daily, nil)}

	// reporting returns a handler that sets the headers of each group in turn.
	reporting := func(groups ...[]redislimit.Request) http.Handler {
		var decisions []redislimit.Decision
		for _, reqs := range groups {
			d, err := l.AllowAll(b.Context(), reqs...)
			must(b, err)
			decisions = append(decisions, d)
		}
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for _, d := range decisions {
				httplimit.SetHeaders(w.Header(), d)
			}
			w.Header()["Content-Type"] = nil
		})
	}
	type group = []redislimit.Request
	byIP := httplimit.Middleware(l, free, httplimit.ByIP(proxies...))
	byHeader := httplimit.Middleware(l, free, httplimit.ByHeader("X-API-Key"))
	direct := from("203.0.113.9:52110")
	direct.Header.Set("X-API-Key", "0123456789abcdef0123456789abcdef")

	for _, c := range []struct {
		name    string
		handler http.Handler
		r       *http.Request
	}{
		{"handler alone", reporting(), direct},
		{"by address", byIP(reporting(group{perSecond})), direct},
		{"IPv6 behind a proxy", byIP(reporting(group{perSecond})), from(proxy, "192.0.2.1, 2001:db8:1:2:3:4:5:6")},
		{"by header", byHeader(reporting(group{perSecond})), direct},
		{"headers of two limits", byIP(reporting(group{perSecond, perDay})), direct},
		{"two stacked", byIP(byHeader(reporting(group{perSecond}, group{perDay}))), direct},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			w := &discardWriter{}
			for b.Loop() {
				w.header = http.Header{}
				c.handler.ServeHTTP(w, c.r)
			}
		})
	}
}

// BenchmarkTransport times a call that never has to wait, in memory and with no
// network.
func BenchmarkTransport(b *testing.B) {
	rate := redislimit.TokenBucket("rate", 1e9, time.Second, 1e9)
	daily := redislimit.Quota("daily", 1e12, redislimit.Daily, nil)
	base := roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(http.NoBody)}, nil
	})
	for _, c := range []struct {
		name   string
		limits []redislimit.Limit
	}{
		{"unlimited", []redislimit.Limit{redislimit.Unlimited("free")}},
		{"one rate", []redislimit.Limit{rate}},
		{"two rates", []redislimit.Limit{rate, daily}},
		{"a rate and a permit", []redislimit.Limit{rate, oneAtATime}},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			rt, r := &httplimit.Transport{Limiter: inMemory(b), Limits: c.limits, Key: byUser, Base: base}, newRequest()
			for b.Loop() {
				resp, err := rt.RoundTrip(r)
				if err != nil {
					b.Fatal(err)
				}
				resp.Body.Close()
			}
		})
	}
}
