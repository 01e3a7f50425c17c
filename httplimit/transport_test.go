package httplimit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

var roomy = redislimit.TokenBucket("upstream", 1000, time.Second, 1000)

// An upstream answers without a network, and notes when it was called.
type upstream struct {
	status     int
	header     http.Header
	err        error
	onCall     func()
	calls      []time.Time
	idleClosed bool
}

func (u *upstream) RoundTrip(*http.Request) (*http.Response, error) {
	u.calls = append(u.calls, time.Now())
	if u.onCall != nil {
		u.onCall()
	}
	if u.err != nil {
		return nil, u.err
	}
	return &http.Response{StatusCode: u.status, Header: u.header, Body: http.NoBody}, nil
}

func (u *upstream) CloseIdleConnections() { u.idleClosed = true }

// call makes one request, and returns its status.
func call(ctx context.Context, rt http.RoundTripper, url string, body io.Reader) (int, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, body)
	if err != nil {
		return 0, err
	}
	resp, err := rt.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func TestTransportPacesEachHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, start := &upstream{status: 200}, time.Now()
		rt := &httplimit.Transport{Limiter: inMemory(t), Limit: redislimit.TokenBucket("upstream", 1, time.Second, 1), Base: u}
		var got []time.Duration
		for i, url := range []string{"https://a.test/x", "https://b.test/", "https://A.test:443/y", "http://a.test/"} {
			_, err := call(t.Context(), rt, url, nil)
			must(t, err)
			got = append(got, u.calls[i].Sub(start))
		}
		if want := []time.Duration{0, 0, time.Second, 2 * time.Second}; !slices.Equal(got, want) {
			t.Errorf("calls at %v, want %v", got, want)
		}
	})
}

// pause returns how long a reply from u holds up the next call.
func pause(t *testing.T, u *upstream, rt httplimit.Transport) (d time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		rt.Limiter, rt.Base = inMemory(t), u
		for range 2 {
			ctx, leave := context.WithCancel(t.Context())
			u.onCall = leave // The block must not depend on the caller's staying.
			if status, err := call(ctx, &rt, "https://a.test/", nil); status != u.status || err != nil {
				t.Fatalf("got %d, %v; want the upstream's %d", status, err, u.status)
			}
		}
		d = u.calls[1].Sub(u.calls[0])
	})
	return d
}

func TestTransportObeysRetryAfter(t *testing.T) {
	const capped = httplimit.DefaultMaxBlock
	for name, c := range map[string]struct {
		status           int
		retryAfter, date string
		maxBlock, want   time.Duration
	}{
		"seconds":              {429, "7", "", 0, 7 * time.Second},
		"a fraction":           {429, "2.5", "", 0, 2500 * time.Millisecond},
		"a date":               {429, "Sat, 01 Jan 2000 00:00:30 GMT", "", 0, 30 * time.Second},
		"an RFC 850 date":      {429, "Saturday, 01-Jan-00 00:00:30 GMT", "", 0, 30 * time.Second},
		"an asctime date":      {429, "Sat Jan  1 00:00:30 2000", "", 0, 30 * time.Second},
		"by a different clock": {429, "Fri, 31 Dec 1999 23:00:09 GMT", "Fri, 31 Dec 1999 23:00:00 GMT", 0, 9 * time.Second},
		"a past date":          {429, "Fri, 31 Dec 1999 23:00:00 GMT", "", 0, 0},
		"a far date":           {429, "Fri, 31 Dec 9999 23:00:00 GMT", "", 0, capped},
		"a day":                {429, "86400", "", 0, capped},
		"an overflow":          {429, strings.Repeat("9", 400), "", 0, capped},
		"a higher cap":         {429, "86400", "", time.Hour, time.Hour},
		"blocking turned off":  {429, "7", "", -1, 0},
		"zero":                 {429, "0", "", 0, 0},
		"negative":             {429, "-7", "", 0, 0},
		"garbage":              {429, "soon", "", 0, 0},
		"an exponent":          {429, "1e9", "", 0, 0},
		"none":                 {429, "", "", 0, 0},
		"a 503":                {503, "7", "", 0, 7 * time.Second},
		"a 403":                {403, "60", "", 0, time.Minute},
		"a 403 without one":    {403, "", "", 0, 0},
		"a redirect":           {301, "7", "", 0, 0},
		"a job to poll":        {202, "7", "", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			u := &upstream{status: c.status, header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}}
			if got := pause(t, u, httplimit.Transport{Limit: roomy, MaxBlock: c.maxBlock}); got != c.want {
				t.Errorf("the next call waited %v, want %v", got, c.want)
			}
		})
	}
}

func TestTransportReadsOtherSigns(t *testing.T) {
	for name, c := range map[string]struct {
		status          int
		sign, max, want time.Duration
	}{
		"on a success":             {200, 3 * time.Second, 0, 3 * time.Second},
		"longer than Retry-After":  {429, time.Minute, 0, time.Minute},
		"shorter than Retry-After": {429, time.Second, 0, 7 * time.Second},
		"past the cap":             {200, time.Hour, 0, httplimit.DefaultMaxBlock},
		"in the past":              {200, -time.Hour, 0, 0},
		"blocking turned off":      {200, time.Minute, -1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			u := &upstream{status: c.status, header: http.Header{"Retry-After": {"7"}}}
			rt := httplimit.Transport{Limit: roomy, MaxBlock: c.max, Pause: func(*http.Response) time.Duration { return c.sign }}
			if got := pause(t, u, rt); got != c.want {
				t.Errorf("the next call waited %v, want %v", got, c.want)
			}
		})
	}
}

func TestTransportPausesUnderEveryKindOfLimit(t *testing.T) {
	for _, limit := range []redislimit.Limit{
		redislimit.FixedWindow("fixed", 9, time.Second),
		redislimit.SlidingLog("log", 9, time.Second),
		redislimit.SlidingWindow("sliding", 9, time.Second, 100*time.Millisecond),
		redislimit.LeakyBucket("leaky", 9, time.Second, 9),
		redislimit.Quota("quota", 9, redislimit.Daily, nil),
		redislimit.Concurrency("permits", 9, time.Second),
	} {
		for _, limits := range [][]redislimit.Limit{{limit}, {redislimit.Unlimited("free"), roomy.Shadow(), limit}} {
			u := &upstream{status: 429, header: http.Header{"Retry-After": {"7"}}}
			if got := pause(t, u, httplimit.Transport{Limits: limits}); got < 7*time.Second || got > 8*time.Second {
				t.Errorf("%v: the next call waited %v, want 7s", limits, got)
			}
		}
	}
}

func TestPauseBlocksOnlyTheFirstKey(t *testing.T) {
	l, tenant := inMemory(t), redislimit.SlidingLog("tenant", 9, time.Hour)
	reqs := []redislimit.Request{{Key: "acme", Limit: tenant}, {Key: "all", Limit: roomy}, {Key: "acme", Limit: roomy}}
	rt := &httplimit.Transport{Limiter: l, Choose: always(reqs...), Base: &upstream{status: 429, header: http.Header{"Retry-After": {"240"}}}}
	_, err := call(t.Context(), rt, "https://a.test/", nil)
	must(t, err)
	for _, req := range reqs {
		if d, err := l.Peek(t.Context(), req.Key, req.Limit); err != nil || d.Blocked != (req.Key == "acme") {
			t.Errorf("%s of %s: Blocked is %t, error %v", req.Limit.Name(), req.Key, d.Blocked, err)
		}
	}
}

// Stacked transports would let the calls that the longer limit held leave together.
func TestOneTransportKeepsTwoLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var sent []time.Time
		rt := &httplimit.Transport{
			Limiter: inMemory(t),
			Limit:   redislimit.TokenBucket("second", 10, time.Second, 1),
			Limits:  []redislimit.Limit{redislimit.FixedWindow("minute", 20, time.Minute)},
			Base: roundTripFunc(func(*http.Request) (*http.Response, error) {
				mu.Lock()
				defer mu.Unlock()
				sent = append(sent, time.Now())
				return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
			}),
		}
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if _, err := call(t.Context(), rt, "https://a.test/", nil); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		for i := 1; i < len(sent); i++ {
			if gap := sent[i].Sub(sent[i-1]); gap < 100*time.Millisecond || sent[i].Minute() != i/20 {
				t.Fatalf("call %d left in minute %d, %v after the one before", i+1, sent[i].Minute(), gap)
			}
		}
	})
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type closeRecorder struct {
	io.Reader
	closed bool
}

func (c *closeRecorder) Close() error {
	c.closed = true
	return nil
}

func TestTransportFailsWithoutSending(t *testing.T) {
	l := inMemory(t)
	must(t, l.Block(t.Context(), "blocked.test", roomy, time.Hour))
	for name, c := range map[string]struct {
		rt   httplimit.Transport
		url  string
		want error // nil for any error
	}{
		"a wait past the deadline": {httplimit.Transport{Limiter: l, Limit: roomy}, "https://blocked.test/", context.DeadlineExceeded},
		"a suspended limit":        {httplimit.Transport{Limiter: l, Limit: redislimit.FixedWindow("off", 0, time.Second)}, "https://a.test/", httplimit.ErrSuspended},
		"no limit":                 {httplimit.Transport{Limiter: l}, "https://a.test/", redislimit.ErrInvalid},
		"one of two suspended":     {httplimit.Transport{Limiter: l, Limits: []redislimit.Limit{roomy, redislimit.FixedWindow("off", 0, time.Second)}}, "https://a.test/", redislimit.ErrSuspended},
		"a chosen cost too large":  {httplimit.Transport{Limiter: l, Choose: always(redislimit.Request{Key: "k", Limit: roomy, Cost: 1001})}, "https://a.test/", redislimit.ErrTooLarge},
		"Choose fails":             {httplimit.Transport{Limiter: l, Choose: func(*http.Request) ([]redislimit.Request, error) { return nil, io.ErrNoProgress }}, "https://a.test/", io.ErrNoProgress},
		"no key":                   {httplimit.Transport{Limiter: l, Limit: roomy, Key: httplimit.ByHeader("X-API-Key")}, "https://a.test/", httplimit.ErrNoKey},
		"no host":                  {httplimit.Transport{Limiter: l, Limit: roomy}, "/", httplimit.ErrNoKey},
		"no limiter":               {httplimit.Transport{Limit: roomy}, "https://a.test/", nil},
	} {
		t.Run(name, func(t *testing.T) {
			u, body := &upstream{status: 200}, &closeRecorder{Reader: strings.NewReader("body")}
			c.rt.Base = u
			if _, err := call(bounded(t), &c.rt, c.url, body); err == nil || c.want != nil && !errors.Is(err, c.want) {
				t.Errorf("error = %v, want %v", err, c.want)
			}
			if len(u.calls) > 0 || !body.closed {
				t.Errorf("%d calls, body closed: %t", len(u.calls), body.closed)
			}
		})
	}
}

func TestTransportDefersToBase(t *testing.T) {
	u := &upstream{err: io.ErrUnexpectedEOF}
	rt := &httplimit.Transport{Limiter: inMemory(t), Limit: roomy, Base: u}
	if _, err := call(t.Context(), rt, "https://a.test/", nil); !errors.Is(err, u.err) {
		t.Errorf("error = %v, want %v", err, u.err)
	}
	if (&http.Client{Transport: rt}).CloseIdleConnections(); !u.idleClosed {
		t.Error("Base's idle connections were left open")
	}
}

func TestOneReplicas429StopsAnother(t *testing.T) {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.Header().Set("Retry-After", "240")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()

	store := redistest.Start(t)
	transport := func() http.RoundTripper { return &httplimit.Transport{Limiter: replica(t, store), Limit: roomy} }

	if status, err := call(bounded(t), transport(), server.URL, nil); status != 429 {
		t.Fatalf("got %d, %v; want the upstream's 429", status, err)
	}
	if _, err := call(bounded(t), transport(), server.URL, nil); !errors.Is(err, context.DeadlineExceeded) || calls.Load() != 1 {
		t.Errorf("the second replica got %v, and the upstream %d calls", err, calls.Load())
	}
}
