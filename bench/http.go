package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"

	"github.com/redis/go-redis/v9"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/policy"
)

const (
	keyHeader = "X-User"
	pagePath  = "/v1/things1/42"
)

var emptyPage = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func ourHandler(limiter *redislimit.Limiter, l load) http.Handler {
	key := func(r *http.Request) (string, error) { return r.Header.Get(keyHeader), nil }
	return httplimit.Middleware(limiter, l.limit("api", l.n), key)(emptyPage)
}

// rulesFile has some routes under one token bucket, of which pagePath matches one.
func (l load) rulesFile() []byte {
	file := fmt.Appendf(nil, "trusted_proxies: [127.0.0.1/32]\nlimits:\n  api: {algorithm: token_bucket, rate: %d/h, burst: %[1]d}\nroutes:\n", l.n)
	for i := range l.routes {
		file = fmt.Appendf(file, "  - {match: 'GET /v1/things%d/{id}', use: [{limit: api, key: 'header:%s'}]}\n", i+1, keyHeader)
	}
	return file
}

func callRules(limiter *redislimit.Limiter, l load) (action, error) {
	rules, err := policy.Parse(l.rulesFile())
	if err != nil {
		return nil, err
	}
	return callHandler(rules.Middleware(limiter)(emptyPage)), nil
}

func ululeHandler(client redis.UniversalClient, l load) (http.Handler, error) {
	store, err := ululeredis.NewStore(client)
	if err != nil {
		return nil, err
	}
	return stdlib.NewMiddleware(ulule.New(store, ulule.Rate{Limit: l.n, Period: l.per}),
		stdlib.WithKeyGetter(func(r *http.Request) string { return r.Header.Get(keyHeader) }),
		stdlib.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, _ error) {
			w.WriteHeader(http.StatusInternalServerError) // by default it panics
		}),
	).Handler(emptyPage), nil
}

// serveHTTP serves the handler on loopback, and returns an action that requests a page.
func (m *match) serveHTTP(handler http.Handler) action {
	return m.requestPage(m.listen(handler))
}

// listen serves the handler on loopback, and returns its address.
func (m *match) listen(handler http.Handler) string {
	server := httptest.NewServer(handler)
	m.atEnd(func() error { server.Close(); return nil })
	return server.Listener.Addr().String()
}

// requestPage has a connection for each caller, and goes without http.Client,
// which would take more processor time than the server does.
func (m *match) requestPage(addr string) action {
	idle := make(chan *bufio.ReadWriter, max(m.callers, mainCallers))
	return func(_ context.Context, t turn) (bool, error) {
		var conn *bufio.ReadWriter
		select {
		case conn = <-idle:
		default:
			raw, err := net.Dial("tcp", addr)
			if err != nil {
				return false, err
			}
			m.atEnd(raw.Close)
			conn = bufio.NewReadWriter(bufio.NewReader(raw), bufio.NewWriter(raw))
		}
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: bench\r\n%s: %s\r\n\r\n", pagePath, keyHeader, t.key)
		if err := conn.Flush(); err != nil {
			return false, err
		}
		reply, err := http.ReadResponse(conn.Reader, nil)
		if err != nil {
			return false, err
		}
		if err := reply.Body.Close(); err != nil {
			return false, err
		}
		if !reply.Close {
			idle <- conn
		}
		return admittedBy(reply.StatusCode)
	}
}

// callHandler returns an action that calls the handler with no network, so that
// its own work shows.
func callHandler(handler http.Handler) action {
	exchanges := sync.Pool{New: func() any {
		x := &exchange{request: httptest.NewRequest(http.MethodGet, pagePath, nil), header: http.Header{}}
		x.request.Header.Set(keyHeader, "")
		return x
	}}
	return func(ctx context.Context, t turn) (bool, error) {
		x := exchanges.Get().(*exchange)
		defer exchanges.Put(x)
		x.request.Header[keyHeader][0], x.status = t.key, http.StatusOK
		clear(x.header)
		handler.ServeHTTP(x, x.request.WithContext(ctx))
		return admittedBy(x.status)
	}
}

// An exchange is a request and its ResponseWriter, made to be used again.
type exchange struct {
	request *http.Request
	header  http.Header
	status  int
}

func (x *exchange) Header() http.Header            { return x.header }
func (x *exchange) WriteHeader(status int)         { x.status = status }
func (x *exchange) Write(body []byte) (int, error) { return len(body), nil }

func admittedBy(status int) (bool, error) {
	if status != http.StatusOK && status != http.StatusTooManyRequests {
		return false, fmt.Errorf("HTTP status %d", status)
	}
	return status == http.StatusOK, nil
}
