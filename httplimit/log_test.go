package httplimit_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

func logTo(log *strings.Builder) httplimit.Option {
	return httplimit.WithLogger(slog.New(slog.NewTextHandler(log, nil)))
}

func TestMistakesAreLoggedAtStartUp(t *testing.T) {
	l, limit := inMemory(t), redislimit.SlidingLog("api", 1, time.Hour)
	for want, build := range map[string]func(httplimit.Option){
		"n is -1": func(o httplimit.Option) {
			httplimit.Middleware(l, redislimit.SlidingLog("api", -1, time.Hour), byUser, o)
		},
		"zero Limit":     func(o httplimit.Option) { httplimit.Middleware(l, redislimit.Limit{}, byUser, o) },
		"limiter is nil": func(o httplimit.Option) { httplimit.MiddlewareFunc(nil, always(), o) },
		"key or choose":  func(o httplimit.Option) { httplimit.Middleware(l, limit, nil, o) },
		"":               func(o httplimit.Option) { httplimit.Middleware(l, limit, byUser, o) },
	} {
		var log strings.Builder
		build(logTo(&log))
		if got := log.String(); !strings.Contains(got, want) || strings.Count(got, "\n") != min(len(want), 1) {
			t.Errorf("logged %q, want %q", got, want)
		}
	}
}

func TestUntrustedProxyIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	h := httplimit.Middleware(inMemory(t), roomy, httplimit.ByIP(proxies...), logTo(&log))(hello)
	serve(h, from("192.168.0.1:1"))
	serve(h, from(proxy, "192.0.2.1, 203.0.113.9"))
	if log.Len() > 0 {
		t.Fatalf("a direct client or a trusted proxy was logged: %s", &log)
	}

	// Clients that make up the header must neither flood the log nor hide the ingress.
	for i := range 100 {
		serve(h, from(fmt.Sprintf("203.0.113.%d:1", i), "192.0.2.1"))
	}
	for range 100 {
		serve(h, from("192.168.0.7:1", "192.0.2.1"))
	}
	got := log.String()
	if strings.Count(got, "\n") != 2 || !strings.Contains(got, `peer=192.168.0.7 setting="the trustedProxies of httplimit.ByIP"`) {
		t.Errorf("logged %s, want a line for a public peer and one for the ingress", got)
	}
}

func TestUntrustedProxyIsLoggedOnceByTheDefaultLogger(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	newForEachRequest := func(r *http.Request) (string, error) { return httplimit.ByIP()(r) }
	h := httplimit.Middleware(inMemory(t), roomy, newForEachRequest)(hello)
	for range 3 {
		serve(h, from(proxy, "192.0.2.1"))
	}
	if got := strings.Count(log.String(), "peer=10.0.0.1 "); got != 1 {
		t.Errorf("logged %s, want one line", &log)
	}
}
