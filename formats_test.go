package redislimit_test

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redislimit/redislimit"
)

// These samples are what released versions stored, spelled out from docs/formats.md. They must open in
// every later version: add samples, and change none.

// fields packs pairs of a width in bytes and a number.
func fields(pairs ...int64) string {
	var packed []byte
	for i := 0; i < len(pairs); i += 2 {
		packed = append(packed, binary.BigEndian.AppendUint64(nil, uint64(pairs[i+1]))[8-pairs[i]:]...)
	}
	return string(packed)
}

func TestFormat1Opens(t *testing.T) {
	const t0, second, minute, hour = 1772452800e6, 1e6, 60e6, 3600e6 // noon, in µs
	berlin, err := time.LoadLocation("Europe/Berlin")
	noError(t, err)
	level := fields(1, 0xB1, 7, t0-6*second, 6, 4, 6, minute/2, 5, 10, 3, 1000) // 4.5 units, 6 s ago
	ban := fields(1, 0xF1, 7, t0-second, 7, t0+hour, 7, 0, 7, 0)

	for _, sample := range []struct {
		key, value string
		limit      redislimit.Limit
		remaining  int64
		resetAfter time.Duration
	}{
		{"rl:{k}:a:t1m", level, redislimit.TokenBucket("a", 10, time.Minute, 10), 6, 21 * time.Second},
		{"rl:{k}:a:~l1m", level + fields(7, 3, 6, 0, 7, 0, 5, 0, 7, 0), redislimit.LeakyBucket("a", 10, time.Minute, 10).Shadow(), 6, 21 * time.Second},
		{"rl:{k}:a:t1m", ban + level, redislimit.TokenBucket("a", 10, time.Minute, 10), 0, time.Hour},
		{"rl:{k}:a:s1d", ban, redislimit.SlidingLog("a", 10, 24*time.Hour), 0, time.Hour},
		{"rl:{k}:a:f1h", "7" + "1772456400", redislimit.FixedWindow("a", 10, time.Hour), 3, time.Hour},
		{"rl:{k}:a:f1500ms", "7" + "1772452801500000", redislimit.FixedWindow("a", 10, 1500*ms), 3, 1500 * ms},
		{"rl:{k}:a:r1h", "7" + "1772452800000009", redislimit.FixedWindow("a", 10, time.Hour).FromFirstRequest(), 3, 9 * time.Microsecond},
		{"rl:{k}:a:qd", "7" + "1772496000", redislimit.Quota("a", 10, redislimit.Daily, nil), 3, 12 * time.Hour},
		{"rl:{k}:a:qw@3600", "7" + "1773010800", redislimit.Quota("a", 10, redislimit.Weekly, time.FixedZone("", 3600)), 3, 155 * time.Hour},
		{"rl:{k}:a:qm3@Europe/Berlin", "7" + "1772492400", redislimit.Quota("a", 10, redislimit.MonthlyFrom(3), berlin), 3, 11 * time.Hour},
		{
			// Entries of 2, 3 and 1 units. The first has ended, and the ring and the totals have wrapped.
			"rl:{k}:a:s1m",
			fields(1, 0xC1, 7, t0-second, 7, t0+50*second, 7, 0, 7, t0+minute, 4, 2, 4, 1, 4, 3, 6, 1<<24-3, 6, 6) +
				fields(4, t0+20*second, 3, 2) + fields(4, t0-second, 3, 1<<24-1),
			redislimit.SlidingLog("a", 10, time.Minute), 6, 50 * time.Second,
		},
		{
			// Slots of 5 and 4 units, of which the first has ended.
			"rl:{k}:a:w1m/1s",
			fields(1, 0xC1, 7, t0, 7, t0+30*second, 7, 0, 7, t0+minute, 4, 1, 4, 0, 4, 2, 6, 0, 6, 9) + fields(1, t0/second, 6, 5),
			redislimit.SlidingWindow("a", 10, time.Minute, time.Second), 6, 30 * time.Second,
		},
	} {
		t.Run(sample.key, func(t *testing.T) {
			server, limiter := stoppedAtNoon(t)
			noError(t, server.Set(sample.key, sample.value))
			d := peek(t, limiter, sample.limit)
			wantEqual(t, "Remaining", d.Remaining, sample.remaining)
			wantEqual(t, "ResetAfter", d.ResetAfter, sample.resetAfter)
			wantEqual(t, "Remaining after a call", allow(t, limiter, sample.limit).Remaining, max(sample.remaining-1, 0))
		})
	}

	t.Run("permits", func(t *testing.T) {
		server, limiter := stoppedAtNoon(t)
		for member, score := range map[string]float64{"81:1": t0, "82:1": t0 + second, "82:2": t0 + second} {
			_, err := server.ZAdd("rl:{k}:a:c30s", score, member)
			noError(t, err)
		}
		wantEqual(t, "Remaining", peek(t, limiter, redislimit.Concurrency("a", 10, 30*time.Second)).Remaining, 8)
	})

	t.Run("a pool", func(t *testing.T) {
		server, limiter := stoppedAtNoon(t)
		const key, born = "rl:{k}:a:p1m", t0 - minute
		server.HSet(key,
			"pool", fields(1, 0xD1, 7, t0, 6, 30, 6, 0, 5, 10, 7, t0+hour, 7, born, 7, born, 7, 7, 6, 0, 7, t0+second)+"0",
			"2588438304893288", fields(1, 0xD2, 7, born, 7, 5, 6, 0, 6, 24, 6, 0, 2, 2), // ann had 24, which has drained by 2 * 2
			"4563827871947352", ban)
		pool := redislimit.FairShare("a", 10, time.Minute, 80)
		wantEqual(t, "ann's Remaining", peek(t, limiter, pool.For("ann", 2)).Remaining, (2*(70-30)-20)/3+1)
		wantEqual(t, "bob's RetryAfter", peek(t, limiter, pool.For("bob", 1)).RetryAfter, time.Hour)
		wantEqual(t, "ResetAfter", peek(t, limiter, pool.WholePool()).ResetAfter, 3*time.Minute)
	})

	t.Run("tags", func(t *testing.T) {
		server, limiter := stoppedAtNoon(t)
		for _, key := range []string{"%{a}", strings.Repeat("x", 129)} {
			_, err := limiter.Allow(t.Context(), key, redislimit.FixedWindow("a", 1, time.Second))
			noError(t, err)
		}
		wantEqual(t, "the keys", strings.Join(server.Keys(), " "),
			"rl:{%25%7Ba%7D}:a:f1s rl:{%sha256:0ec9eb33e74510bcdd1f2ea55206e82f21649c5c2becbf2b433eb475b34c01bd}:a:f1s")
	})
}

func TestALaterFormatIsLeftAlone(t *testing.T) {
	server, limiter := stoppedAtNoon(t)
	noError(t, server.Set("rl:{k}:a:t1m", "v2 of some shape"))
	_, err := limiter.Allow(t.Context(), "k", redislimit.TokenBucket("a", 1, time.Minute, 1))
	wantError(t, err, redislimit.ErrUnavailable, "later release")
	server.CheckGet(t, "rl:{k}:a:t1m", "v2 of some shape")
	wantEqual(t, "its TTL", server.TTL("rl:{k}:a:t1m"), 0)
}
