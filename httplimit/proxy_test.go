package httplimit_test

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

// stoppedLimiter's clock stands at the time where a synctest bubble's starts.
func stoppedLimiter(t *testing.T) *redislimit.Limiter {
	return inMemory(t, redislimit.WithClock(func() time.Time { return time.Unix(bubbleEpoch, 0) }))
}

func limitedTo(t *testing.T, name string, n int64, next http.Handler) http.Handler {
	return httplimit.Middleware(stoppedLimiter(t), redislimit.FixedWindow(name, n, time.Minute), byUser)(next)
}

func startServer(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func proxyTo(t *testing.T, backEnd http.Handler) *httputil.ReverseProxy {
	target, err := url.Parse(startServer(t, backEnd))
	must(t, err)
	return httputil.NewSingleHostReverseProxy(target)
}

// sending answers with a status and with headers, given as names and values.
func sending(status int, pairs ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(pairs); i += 2 {
			w.Header().Add(pairs[i], pairs[i+1])
		}
		w.WriteHeader(status)
	})
}

func TestGatewayAndBackEndSendOneSetOfHeaders(t *testing.T) {
	const policy, state = `"edge";q=5;w=60`, `"edge";r=4;t=60`
	gatewayAlone := fields{policy, state, "5", "4", unix(60), ""}
	for name, c := range map[string]struct {
		backEnd func(*testing.T) http.Handler
		want    fields
	}{
		"the back end is tighter": {
			func(t *testing.T) http.Handler { return limitedTo(t, "api", 2, hello) },
			fields{policy + `, "api";q=2;w=60`, state + `, "api";r=1;t=60`, "2", "1", unix(60), ""},
		},
		"the gateway is tighter": {
			func(t *testing.T) http.Handler { return limitedTo(t, "api", 9, hello) },
			fields{policy + `, "api";q=9;w=60`, state + `, "api";r=8;t=60`, "5", "4", unix(60), ""},
		},
		"one name, the back end's tighter": {
			func(t *testing.T) http.Handler { return limitedTo(t, "edge", 2, hello) },
			fields{`"edge";q=2;w=60`, `"edge";r=1;t=60`, "2", "1", unix(60), ""},
		},
		"one name, the gateway's tighter": {
			func(t *testing.T) http.Handler { return limitedTo(t, "edge", 9, hello) },
			gatewayAlone,
		},
		"the back end refuses a costly request": {
			func(*testing.T) http.Handler {
				return sending(429, "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "30", "X-RateLimit-Reset", "7", "Retry-After", "7")
			},
			fields{policy, state, "100", "30", "7", "7"},
		},
		"the back end sends one header of three": {
			func(*testing.T) http.Handler { return sending(200, "X-RateLimit-Remaining", "1") },
			fields{policy, state, "", "1", "", ""},
		},
		"the back end sends two sets itself": {
			func(*testing.T) http.Handler {
				return sending(200, "X-RateLimit-Remaining", "1", "X-RateLimit-Remaining", "2")
			},
			fields{policy, state, "", "1", "", ""},
		},
		"the back end sends nonsense": {
			func(*testing.T) http.Handler { return sending(200, "X-RateLimit-Remaining", "few") },
			gatewayAlone,
		},
		"the back end sends early hints": {
			func(*testing.T) http.Handler { return sending(http.StatusEarlyHints) },
			gatewayAlone,
		},
	} {
		for how, route := range map[string]func(*httputil.ReverseProxy) http.Handler{
			"directly": func(p *httputil.ReverseProxy) http.Handler { return p },
			"through a router": func(p *httputil.ReverseProxy) http.Handler {
				mux := http.NewServeMux()
				mux.Handle("/", httplimit.Proxy(p))
				return mux
			},
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				resp, err := http.Get(startServer(t, limitedTo(t, "edge", 5, route(proxyTo(t, c.backEnd(t))))))
				must(t, err)
				defer resp.Body.Close()
				wantFields(t, resp.Header, c.want)
			})
		}
	}
}

func TestProxiedWebSocketHasOneSetOfHeaders(t *testing.T) {
	backEnd := limitedTo(t, "api", 2, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_ = conn.CloseNow()
		}
	}))
	conn, resp, err := websocket.Dial(bounded(t), startServer(t, limitedTo(t, "edge", 5, proxyTo(t, backEnd))), nil) //nolint:bodyclose // Dial closes it.
	must(t, err)
	_ = conn.CloseNow()
	wantFields(t, resp.Header, fields{`"edge";q=5;w=60, "api";q=2;w=60`, `"edge";r=4;t=60, "api";r=1;t=60`, "2", "1", unix(60), ""})
}

func TestProxyKeepsItsModifyResponse(t *testing.T) {
	p := proxyTo(t, limitedTo(t, "api", 2, hello))
	p.ErrorLog = log.New(io.Discard, "", 0)
	p.ModifyResponse = func(*http.Response) error { return errors.New("unwanted") }
	w := get(limitedTo(t, "edge", 5, p))
	if w.Code != http.StatusBadGateway {
		t.Errorf("status %d, want ModifyResponse's 502", w.Code)
	}
	wantFields(t, w.Header(), fields{`"edge";q=5;w=60`, `"edge";r=4;t=60`, "5", "4", unix(60), ""})
}

func TestProxyWithNoLimitInFrontChangesNothing(t *testing.T) {
	w := get(httplimit.Proxy(proxyTo(t, limitedTo(t, "api", 2, hello))))
	wantFields(t, w.Header(), fields{`"api";q=2;w=60`, `"api";r=1;t=60`, "2", "1", unix(60), ""})
}
