package httplimit_test

import (
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

// unix spells the time so many seconds into a synctest bubble.
func unix(seconds int) string { return strconv.Itoa(bubbleEpoch + seconds) }

func TestRetryAfterRoundsUp(t *testing.T) {
	const per = 2 * time.Second
	for _, limit := range []redislimit.Limit{
		redislimit.FixedWindow("fixed", 1, per),
		redislimit.SlidingLog("log", 1, per),
		redislimit.SlidingWindow("sliding", 1, per, 10*time.Millisecond),
		redislimit.TokenBucket("token", 1, per, 1),
		redislimit.LeakyBucket("leaky", 1, per, 1),
	} {
		synctest.Test(t, func(t *testing.T) {
			h := httplimit.Middleware(inMemory(t), limit, byUser)(hello)
			start := time.Now()
			wantStatuses(t, h, 200)
			for _, step := range []struct {
				at   time.Duration
				want string
			}{{500 * time.Millisecond, "2"}, {1900 * time.Millisecond, "1"}, {2900 * time.Millisecond, ""}} {
				time.Sleep(time.Until(start.Add(step.at)))
				if got := get(h).Header().Get("Retry-After"); got != step.want {
					t.Errorf("%s at %v: Retry-After = %q, want %q", limit.Name(), step.at, got, step.want)
				}
			}
		})
	}
}

func TestHeaders(t *testing.T) {
	minute, hour := redislimit.FixedWindow("minute", 2, time.Minute), redislimit.FixedWindow("hour", 10, time.Hour)
	suspended := redislimit.TokenBucket("off", 0, time.Minute, 5)
	type limits = []redislimit.Limit
	for name, c := range map[string]struct {
		limits   limits
		requests int
		want     fields // of the last reply
	}{
		"a bucket": {
			limits{redislimit.TokenBucket("api", 2, 3*time.Second, 7)}, 1,
			fields{`"api";q=2;w=3`, `"api";r=6;t=2`, "7", "6", unix(2), ""},
		},
		"a bucket's last admission": {
			limits{redislimit.TokenBucket("api", 60, time.Minute, 60)}, 60,
			fields{`"api";q=60;w=60`, `"api";r=0;t=1`, "60", "0", unix(60), ""},
		},
		"an empty bucket, full long after the retry": {
			limits{redislimit.TokenBucket("api", 1, 10*time.Second, 3)}, 4,
			fields{`"api";q=1;w=10`, `"api";r=0;t=10`, "3", "0", unix(30), "10"},
		},
		"a window under a second": {
			limits{redislimit.FixedWindow("api", 5, 100*time.Millisecond)}, 1,
			fields{`"api";q=50;w=1`, `"api";r=4;t=1`, "5", "4", unix(1), ""},
		},
		"a quota": {
			limits{redislimit.Quota("plan", 1e12, redislimit.Monthly, nil)}, 1,
			fields{`"plan";q=1000000000000;w=2592000`, `"plan";r=999999999999;t=2678400`, "1000000000000", "999999999999", unix(2678400), ""},
		},
		"permits": {
			limits{minute, redislimit.Concurrency("jobs", 3, time.Minute)}, 1,
			fields{`"minute";q=2;w=60, "jobs";q=3;qu="concurrent-requests"`, `"minute";r=1;t=60, "jobs";r=2`, "2", "1", unix(60), ""},
		},
		"a penalty": {
			limits{minute.Penalty(time.Hour)}, 3,
			fields{`"minute";q=2;w=60`, `"minute";r=0;t=3600`, "2", "0", unix(3600), "3600"},
		},
		"suspended": {
			limits{suspended}, 1,
			fields{`"off";q=0;w=60`, `"off";r=0;t=60`, "0", "0", unix(60), "60"},
		},
		"two limits": {
			limits{hour, minute}, 1,
			fields{`"hour";q=10;w=3600, "minute";q=2;w=60`, `"hour";r=9;t=3600, "minute";r=1;t=60`, "2", "1", unix(60), ""},
		},
		"one of two refuses": {
			limits{hour, minute}, 3,
			fields{`"hour";q=10;w=3600, "minute";q=2;w=60`, `"hour";r=8;t=3600, "minute";r=0;t=60`, "2", "0", unix(60), "60"},
		},
		"both refuse": {
			limits{minute, redislimit.FixedWindow("hour", 2, time.Hour)}, 3,
			fields{`"minute";q=2;w=60, "hour";q=2;w=3600`, `"minute";r=0;t=60, "hour";r=0;t=3600`, "2", "0", unix(3600), "3600"},
		},
		"shadow and unlimited stay out": {
			limits{minute.Shadow(), hour, redislimit.Unlimited("free")}, 3,
			fields{`"hour";q=10;w=3600`, `"hour";r=7;t=3600`, "10", "7", unix(3600), ""},
		},
		"one name twice": {
			limits{redislimit.FixedWindow("minute", 9, 2*time.Minute), hour, minute}, 1,
			fields{`"hour";q=10;w=3600, "minute";q=2;w=60`, `"hour";r=9;t=3600, "minute";r=1;t=60`, "2", "1", unix(60), ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := httplimit.MiddlewareFunc(inMemory(t), forUser(c.limits...))(hello)
				for range c.requests - 1 {
					get(h)
				}
				wantFields(t, get(h).Header(), c.want)
			})
		})
	}
}

// A client with nothing left that waits for t is admitted, and not a second sooner.
func TestMoreIsAvailableAfterT(t *testing.T) {
	for _, limit := range []redislimit.Limit{
		redislimit.FixedWindow("fixed", 3, time.Minute),
		redislimit.SlidingLog("log", 3, time.Minute),
		redislimit.SlidingWindow("sliding", 3, time.Minute, time.Second),
		redislimit.TokenBucket("token", 3, time.Minute, 3),
		redislimit.Quota("quota", 3, redislimit.Daily, nil),
	} {
		synctest.Test(t, func(t *testing.T) {
			h := httplimit.Middleware(inMemory(t), limit, byUser)(hello)
			var state string
			for range 3 {
				time.Sleep(2500 * time.Millisecond)
				state = get(h).Header().Get("RateLimit")
			}
			wait, err := time.ParseDuration(strings.TrimPrefix(state, `"`+limit.Name()+`";r=0;t=`) + "s")
			must(t, err)
			time.Sleep(wait - time.Second)
			wantStatuses(t, h, 429)
			time.Sleep(time.Second)
			wantStatuses(t, h, 200)
		})
	}
}

func TestPolicyStatesTheTrueRate(t *testing.T) {
	for _, c := range []struct {
		n    int64
		per  time.Duration
		want string
	}{
		{10, 100 * time.Millisecond, "q=100;w=1"},
		{1, time.Millisecond, "q=1000;w=1"},
		{5, 1500 * time.Millisecond, "q=10;w=3"},
		{1, 300 * time.Millisecond, "q=10;w=3"},
		{1, time.Second / 3, "q=500000;w=166667"},
		{0, 100 * time.Millisecond, "q=0;w=1"},
		{1e12, 2*time.Second - time.Microsecond, "q=1000000500000;w=2"},
		{1e12, time.Millisecond, "q=999999999999999;w=1"}, // the most that the header can hold
	} {
		h := get(httplimit.Middleware(inMemory(t), redislimit.FixedWindow("api", c.n, c.per), byUser)(hello)).Header()
		if got := h.Get("RateLimit-Policy"); got != `"api";`+c.want {
			t.Errorf("%d per %v: got %s, want %s", c.n, c.per, got, c.want)
		}
	}
}

func TestHeadersForTheMostLimits(t *testing.T) {
	var limits []redislimit.Limit
	for i := range redislimit.MaxRequests {
		limits = append(limits, redislimit.SlidingLog(strings.Repeat("n", i+1), int64(100-i), time.Hour))
	}
	h := get(httplimit.MiddlewareFunc(inMemory(t), forUser(limits...))(hello)).Header()
	if items := strings.Count(h.Get("RateLimit"), ";r="); items != len(limits) || h.Get("X-RateLimit-Limit") != "37" {
		t.Errorf("%d items, and the limit %s; want %d and 37", items, h.Get("X-RateLimit-Limit"), len(limits))
	}
}

func TestStackedMiddleware(t *testing.T) {
	tight, loose := redislimit.FixedWindow("tight", 2, time.Minute), redislimit.FixedWindow("loose", 10, time.Hour)
	namesake := redislimit.FixedWindow("tight", 10, time.Hour)
	for name, c := range map[string]struct {
		outer, inner redislimit.Limit
		requests     int
		want         fields
	}{
		"the outer is tighter": {tight, loose, 1, fields{
			`"tight";q=2;w=60, "loose";q=10;w=3600`, `"tight";r=1;t=60, "loose";r=9;t=3600`, "2", "1", unix(60), "",
		}},
		"the inner is tighter": {loose, tight, 1, fields{
			`"loose";q=10;w=3600, "tight";q=2;w=60`, `"loose";r=9;t=3600, "tight";r=1;t=60`, "2", "1", unix(60), "",
		}},
		"a tie goes to the later reset": {tight, redislimit.FixedWindow("long", 2, time.Hour), 1, fields{
			`"tight";q=2;w=60, "long";q=2;w=3600`, `"tight";r=1;t=60, "long";r=1;t=3600`, "2", "1", unix(3600), "",
		}},
		"the inner refuses the outer's last": {redislimit.FixedWindow("long", 3, time.Hour), tight, 3, fields{
			`"long";q=3;w=3600, "tight";q=2;w=60`, `"long";r=0;t=3600, "tight";r=0;t=60`, "2", "0", unix(60), "60",
		}},
		"the inner is a shadow": {loose, tight.Shadow(), 1, fields{`"loose";q=10;w=3600`, `"loose";r=9;t=3600`, "10", "9", unix(3600), ""}},
		"one name, outer wins":  {tight, namesake, 1, fields{`"tight";q=2;w=60`, `"tight";r=1;t=60`, "2", "1", unix(60), ""}},
		"one name, inner wins":  {namesake, tight, 1, fields{`"tight";q=2;w=60`, `"tight";r=1;t=60`, "2", "1", unix(60), ""}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := inMemory(t)
				h := httplimit.Middleware(l, c.outer, byUser)(httplimit.Middleware(l, c.inner, byUser)(hello))
				for range c.requests - 1 {
					get(h)
				}
				wantFields(t, get(h).Header(), c.want)
			})
		})
	}
}

func TestHiddenLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := httplimit.MiddlewareFunc(inMemory(t), forUser(
			redislimit.FixedWindow("secret", 1, time.Minute),
			redislimit.FixedWindow("open", 10, time.Hour),
			redislimit.FixedWindow("secret-too", 1, time.Second),
		), httplimit.WithHidden("secret"), httplimit.WithHidden("secret-too"), httplimit.WithHiddenFunc(nil))(hello)

		want := fields{`"open";q=10;w=3600`, `"open";r=9;t=3600`, "10", "9", unix(3600), ""}
		wantFields(t, get(h).Header(), want)

		w := get(h)
		want.retryAfter = "60"
		wantFields(t, w.Header(), want)
		if wantProblem(t, w, 429); strings.Contains(w.Body.String(), "secret") {
			t.Errorf("the body names a hidden limit: %s", w.Body)
		}
	})
}

func TestSetHeadersOnOddDecisions(t *testing.T) {
	limit, at := redislimit.FixedWindow("api", 5, time.Minute), time.Unix(bubbleEpoch, 0)
	for name, c := range map[string]struct {
		d    redislimit.Decision
		want fields
	}{
		"zero":          {redislimit.Decision{}, fields{retryAfter: "1"}},
		"invalid name":  {redislimit.Decision{Allowed: true, At: at, Limit: redislimit.FixedWindow("a\"\r\nb", 1, time.Minute)}, fields{}},
		"degraded":      {redislimit.Decision{Allowed: true, At: at, Limit: limit, Degraded: true}, fields{}},
		"a nanosecond":  {redislimit.Decision{At: at, Limit: limit, RetryAfter: 1}, fields{`"api";q=5;w=60`, `"api";r=0;t=1`, "5", "0", unix(1), "1"}},
		"longest block": {redislimit.Decision{RetryAfter: math.MaxInt64}, fields{retryAfter: "9223372037"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := http.Header{}
			httplimit.SetHeaders(h, c.d)
			wantFields(t, h, c.want)
			httplimit.SetHeaders(h, c.d)
			wantFields(t, h, c.want)
			httplimit.SetHeaders(nil, c.d)
		})
	}
}

func TestAddingToOneHeaderLeavesTheOthers(t *testing.T) {
	h := get(httplimit.Middleware(inMemory(t), redislimit.SlidingLog("api", 5, time.Hour), byUser)(hello)).Header()
	before := h.Clone()
	for name := range before {
		h.Add(name, "added")
	}
	for name, values := range before {
		if want := []string{values[0], "added"}; !slices.Equal(h[name], want) {
			t.Errorf("%s = %q, want %q", name, h[name], want)
		}
	}
}

// Whatever an earlier handler left in the headers, a refusal is reported in
// full, and the items of other limits stay.
func FuzzSetHeaders(f *testing.F) {
	f.Add(`"api";r=9;t=60`, `"api";q=10;w=60`, "9")
	f.Add(`"a";r=1, "api";r=2, "apis";r=3`, `"api"`, "-1")
	f.Add(`"api";r=, , `, `, "api";pk=:eA==:`, "99999999999999999999")
	f.Add("", "", "")
	d := redislimit.Decision{Limit: redislimit.FixedWindow("api", 5, time.Minute), At: time.Unix(bubbleEpoch, 0), RetryAfter: 7 * time.Second}

	f.Fuzz(func(t *testing.T, state, policy, number string) {
		h := http.Header{}
		h.Set("RateLimit", state)
		h.Set("RateLimit-Policy", policy)
		for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "Retry-After"} {
			h.Set(name, number)
		}
		httplimit.SetHeaders(h, d)

		for _, c := range []struct{ before, after, ours string }{
			{state, h.Get("RateLimit"), `"api";r=0;t=7`},
			{policy, h.Get("RateLimit-Policy"), `"api";q=5;w=60`},
		} {
			after := strings.Split(c.after, ", ")
			if after[len(after)-1] != c.ours {
				t.Errorf("%q became %q, which doesn't end in %s", c.before, c.after, c.ours)
			}
			for item := range strings.SplitSeq(c.before, ", ") {
				if item != "" && !strings.HasPrefix(item, `"api"`) && !slices.Contains(after, item) {
					t.Errorf("%q became %q, which lost %q", c.before, c.after, item)
				}
			}
		}
		if n, err := strconv.ParseInt(h.Get("Retry-After"), 10, 64); err != nil || n < 7 || h.Get("X-RateLimit-Reset") != unix(7) {
			t.Errorf("headers = %v", h)
		}
	})
}
