package redislimit_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A longLog is a minute's log of single units that end a microsecond apart, under the key "k".
type longLog struct {
	server  *redis.Client
	limiter *redislimit.Limiter
	limit   redislimit.Limit
	clock   *conformance.Clock
	key     string
}

// newLongLog stores the entries directly, since making them by calls would take minutes. The ring is full,
// and starts at its place head.
func newLongLog(t *testing.T, entries, head int64) *longLog {
	l := &longLog{server: redistest.Start(t).Client(t), limit: redislimit.SlidingLog("log", 1_000_000, time.Minute), clock: new(conformance.Clock)}
	l.server.AddHook(l.clock.Hook())
	l.limiter = patientLimiter(t, l.server, "rl")
	l.clock.Set(noon)
	allow(t, l.limiter, l.limit) // loads the script
	l.key = "rl:{k}:log:s1m"

	first, capacity := noon.Add(time.Minute).UnixMicro(), entries-1
	value := []byte(fields(1, 0xC1, 7, first, 7, first+entries-1, 7, 0, 7, first+entries, 4, capacity, 4, head, 4, entries, 6, 0, 6, entries))
	for place := range capacity {
		i := (place - head + capacity) % capacity
		value = append(binary.BigEndian.AppendUint32(value, uint32(first+i)), byte((i+1)>>16), byte((i+1)>>8), byte(i+1))
	}
	noError(t, l.server.Set(t.Context(), l.key, value, time.Hour).Err())
	l.clock.Set(noon.Add(time.Second))
	return l
}

// No call may walk a long log, whether it is refused or finds nearly all of it expired.
func TestAMillionEntriesExpireInAFewReads(t *testing.T) {
	const entries, mostCommands = 1_000_000, 100
	l := newLongLog(t, entries, 0)
	for _, tt := range []struct {
		at              time.Duration
		cost, remaining int64
		retryAfter      time.Duration
	}{
		{time.Second, 1, 0, 59 * time.Second},
		{time.Second, 654_321, 0, 59*time.Second + 654_320*time.Microsecond},
		{time.Minute + 9*time.Microsecond, 1, 9, 0},
		{time.Minute + 999_989*time.Microsecond, 1, entries - 12, 0},
	} {
		l.clock.Set(noon.Add(tt.at))
		noError(t, l.server.ConfigResetStat(t.Context()).Err())
		d, err := l.limiter.AllowN(t.Context(), "k", l.limit, tt.cost)
		if err != nil || d.Remaining != tt.remaining || d.RetryAfter != tt.retryAfter {
			t.Fatalf("at %v: Remaining %d, RetryAfter %v, error %v; want %d and %v", tt.at, d.Remaining, d.RetryAfter, err, tt.remaining, tt.retryAfter)
		}
		counts, total := countCommands(t, l.server), int64(0)
		for _, calls := range counts {
			total += calls
		}
		if total > mostCommands || counts["get"]+counts["mget"] > 0 {
			t.Errorf("at %v the call ran %v; want at most %d commands, and none that reads the whole log", tt.at, counts, mostCommands)
		}
	}
	wantBetween(t, "the bytes of the 12 entries left", l.server.StrLen(t.Context(), l.key).Val(), 1, 1000)
}

func TestALongLogGrowsAndIsBlockedInPlace(t *testing.T) {
	const entries = 400_000
	for _, head := range []int64{0, 1, 123_456, entries - 2} {
		l := newLongLog(t, entries, head)
		noError(t, l.server.ConfigResetStat(t.Context()).Err())
		wantEqual(t, "Used", allow(t, l.limiter, l.limit).Used, entries+1)
		noError(t, l.limiter.Block(t.Context(), "k", l.limit, time.Second))
		wantEqual(t, "Blocked", peek(t, l.limiter, l.limit).Blocked, true)
		noError(t, l.limiter.Unblock(t.Context(), "k", l.limit))
		counts := countCommands(t, l.server)
		wantEqual(t, "the commands on the whole value", counts["get"]+counts["set"], 0)

		for _, ended := range []int64{1, 2, 123_456, 276_543, 276_544, entries - 1, entries} {
			l.clock.Set(noon.Add(time.Minute + time.Duration(ended-1)*time.Microsecond))
			wantEqual(t, "Used as the entries end", peek(t, l.limiter, l.limit).Used, entries+1-ended)
		}
	}
}

func TestARefundDeepInALogGivesNothing(t *testing.T) {
	for depth, back := range map[int]int64{5000: 1, 5001: 0} {
		clock := new(conformance.Clock)
		limiter, limit := inMemory(t, redislimit.WithClock(clock.Now)), redislimit.SlidingLog("log", 100_000, time.Hour)
		var middle redislimit.Decision
		for i := range 2*depth + 1 {
			clock.Set(noon.Add(time.Duration(i) * ms))
			if d := allow(t, limiter, limit); i == depth {
				middle = d
			}
		}
		noError(t, limiter.Settle(t.Context(), &middle, 0))
		wantEqual(t, "Used", middle.Used, int64(2*depth+1)-back)
	}
}
