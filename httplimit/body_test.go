package httplimit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

var oneAtATime = redislimit.Concurrency("calls", 1, time.Minute)

func TestTransportHoldsItsPermitUntilTheCallEnds(t *testing.T) {
	for name, end := range map[string]func(body io.ReadCloser, cancel func()){
		"the body is closed":       func(body io.ReadCloser, _ func()) { body.Close() },
		"it is closed twice":       func(body io.ReadCloser, _ func()) { body.Close(); body.Close() },
		"it is read until it ends": func(body io.ReadCloser, _ func()) { _, _ = io.ReadAll(body) },
		"the context ends":         func(_ io.ReadCloser, cancel func()) { cancel(); synctest.Wait() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := inMemory(t)
				rt := &httplimit.Transport{Limiter: l, Limit: roomy, Limits: []redislimit.Limit{oneAtATime}, Key: byUser}
				rt.Base = roundTripFunc(func(*http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: 200, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader("hello")))}, nil
				})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := rt.RoundTrip(newRequest().WithContext(ctx)) //nolint:bodyclose // Some cases forget to.
				must(t, err)
				_, err = resp.Body.Read(make([]byte, 9))
				must(t, err)

				time.Sleep(10 * time.Minute) // Far past the ttl.
				wantRemaining(t, l, oneAtATime, 0)
				end(resp.Body, cancel)
				wantRemaining(t, l, oneAtATime, 1)
			})
		})
	}
}

func TestCallWithNoBodyReleasesItsPermit(t *testing.T) {
	for name, base := range map[string]roundTripFunc{
		"an error": func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF },
		"a panic":  func(*http.Request) (*http.Response, error) { panic(http.ErrAbortHandler) },
		"a 204": func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 204, Body: http.NoBody}, nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := inMemory(t)
			defer func() {
				_ = recover()
				wantRemaining(t, l, oneAtATime, 1)
			}()
			rt := &httplimit.Transport{Limiter: l, Limit: oneAtATime, Key: byUser, Base: base}
			if _, err := rt.RoundTrip(newRequest()); err != nil && !errors.Is(err, io.ErrUnexpectedEOF) { //nolint:bodyclose // There is none.
				t.Error(err)
			}
		})
	}
}

func TestOutboundWebSocketHoldsItsPermit(t *testing.T) {
	url := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			if kind, message, err := conn.Read(r.Context()); err == nil {
				_ = conn.Write(r.Context(), kind, message)
			}
			_ = conn.CloseNow()
		}
	}))
	l := inMemory(t)
	client := &http.Client{Transport: &httplimit.Transport{Limiter: l, Limit: oneAtATime, Key: byUser}}
	dialing, dialed := context.WithCancel(bounded(t))
	conn, _, err := websocket.Dial(dialing, url, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // It is conn.
	dialed()
	must(t, err)

	must(t, conn.Write(bounded(t), websocket.MessageText, []byte("hello")))
	if _, message, err := conn.Read(bounded(t)); string(message) != "hello" {
		t.Fatalf("read %q, %v", message, err)
	}
	wantRemaining(t, l, oneAtATime, 0)
	_ = conn.CloseNow()
	wantRemaining(t, l, oneAtATime, 1)
}

func TestReplicasShareAConcurrencyLimit(t *testing.T) {
	var inFlight, served atomic.Int64
	url := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" { // The redirect needs the permit that its first call held.
			http.Redirect(w, r, "/new", http.StatusFound)
			return
		}
		if inFlight.Add(1) > 1 {
			t.Error("two calls are in flight")
		}
		w.(http.Flusher).Flush()
		time.Sleep(5 * time.Millisecond)
		inFlight.Add(-1)
		served.Add(1)
	}))
	const replicas, callersEach = 2, 4
	store := redistest.Start(t)
	var callers sync.WaitGroup
	for range replicas {
		client := &http.Client{Timeout: time.Minute, Transport: &httplimit.Transport{Limiter: replica(t, store), Limits: []redislimit.Limit{roomy, oneAtATime}}}
		for range callersEach {
			callers.Go(func() {
				resp, err := client.Get(url + "/old")
				if err != nil {
					t.Error(err)
					return
				}
				defer resp.Body.Close()
				_, _ = io.Copy(io.Discard, resp.Body)
			})
		}
	}
	callers.Wait()
	if got := served.Load(); got != replicas*callersEach {
		t.Errorf("%d calls were served, want %d", got, replicas*callersEach)
	}
}
