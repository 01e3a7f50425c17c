package conformance

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// rateTimelines show what sets each algorithm apart.
func rateTimelines() []timeline {
	return []timeline{
		{"a wait rounds up", []step{
			at(0, allow(tokens(3, sec, 1), 1), passes),
			at(0, allow(tokens(3, sec, 1), 1), refused, retryAfter(333_334*us)),
			at(333_333*us, allow(tokens(3, sec, 1), 1), refused, retryAfter(us)),
			at(333_334*us, allow(tokens(3, sec, 1), 1), passes),
		}},
		{"a bucket is remembered for longer than its period", []step{
			at(0, allow(tokens(1, 15*sec, 3), 3), passes, resetAfter(45*sec)),
			at(10*sec, allow(tokens(1, 15*sec, 3), 1), refused, retryAfter(5*sec)),
			at(45*sec-us, peek(tokens(1, 15*sec, 3)), remaining(2), resetAfter(us)),
		}},
		{"steady calls don't keep a window open", repeat(20, 500*ms, at(0, allow(fixed(5, 2*sec), 1), passes))},
		{"a fixed window admits twice across its boundary", slices.Concat(
			repeat(10, 0, at(900*ms, allow(fixed(100, sec), 10), passes)),
			repeat(10, 0, at(1100*ms, allow(fixed(100, sec), 10), passes)),
		)},
		{"a log has no boundary", slices.Concat(
			repeat(10, 0, at(900*ms, allow(slidingLog(100, sec), 10), passes)),
			[]step{at(1100*ms, allow(slidingLog(100, sec), 1), refused, retryAfter(800*ms))},
		)},
		{"a sliding window has no boundary", slices.Concat(
			repeat(10, 0, at(900*ms, allow(sliding(100, sec, 100*ms), 10), passes)),
			[]step{at(1100*ms, allow(sliding(100, sec, 100*ms), 1), refused, retryAfter(900*ms))},
		)},
		{"windows start from the Unix epoch", []step{ // which was a Thursday
			at(0, allow(fixed(1, 7*day), 1), passes, resetAfter(3*day)),
			at(3*day-us, allow(fixed(1, 7*day), 1), refused, retryAfter(us)),
			at(3*day, allow(fixed(1, 7*day), 1), passes, resetAfter(7*day)),
		}},
		{"a window opens at the first admitted call", []step{
			at(10*sec, peek(fromFirst(2, mins)), resetAfter(0)),
			at(20*sec, allow(fromFirst(2, mins), 1), passes, resetAfter(mins)),
			at(70*sec, allow(fromFirst(2, mins), 1), passes, resetAfter(10*sec)),
			at(80*sec-us, allow(fromFirst(2, mins), 1), refused, retryAfter(us)),
			at(95*sec, allow(fromFirst(2, mins), 2), passes, resetAfter(mins)),
		}},
		{"a log's units leave one by one", []step{
			at(0, allow(slidingLog(6, mins), 1), passes),
			at(10*sec, allow(slidingLog(6, mins), 2), passes),
			at(20*sec, allow(slidingLog(6, mins), 3), passes),
			at(30*sec, allow(slidingLog(6, mins), 3), refused, retryAfter(40*sec), resetAfter(50*sec)),
			at(mins-us, peek(slidingLog(6, mins)), refused, remaining(0)),
			at(mins, peek(slidingLog(6, mins)), passes, remaining(1)),
		}},
		{"an odd rate doesn't drift", repeat(12, 1300*ms, at(0, allow(tokens(10, 13*sec, 1), 1), passes))},
		{"a fast bucket refills between milliseconds", slices.Concat(
			[]step{at(0, allow(tokens(2000, sec, 20), 20), passes)},
			repeat(10, 0, at(5*ms, allow(tokens(2000, sec, 20), 1), passes)),
			[]step{at(5*ms, allow(tokens(2000, sec, 20), 1), refused, retryAfter(500*us))},
		)},
		{"round numbers stay whole", []step{
			at(0, allow(fixed(1e9, 1e5*sec), 1e8), passes, remaining(9e8)),
			at(0, allow(fixed(1e9, 1e5*sec), 1e8), passes, remaining(8e8)),
			at(0, allow(tokens(1e9, 1e5*sec, 1e9), 1e8), passes, remaining(9e8)),
		}},
		{"a product past 2^53 is exact", []step{
			at(0, allow(leaky(1_000_003, 30*day, 1_000_003), 985_259), passes, resetAfter(2_553_783_666_650*us)),
		}},
		{"the last sliver of a unit isn't rounded away", []step{ // elapsed × n is 1 short of a multiple of per
			at(0, allow(tokens(1_000_003, 30*day, 1_000_003), 1_000_003), passes),
			at(2_102_222_333_333*us, allow(tokens(1_000_003, 30*day, 1_000_003), 811_045), refused, retryAfter(us)),
		}},
		{"the largest numbers", []step{
			at(0, allow(tokens(1e12, 400*day, 1e12), 1e12-1), passes, remaining(1), resetAfter(400*day-34*us)),
			at(0, allow(fromFirst(1e12, 400*day), 1e12-1), passes, remaining(1)),
			at(0, allow(sliding(1e12, 400*day, 400*day/1000), 1e12-1), passes, remaining(1)),
			at(0, allow(leaky(1, day, 36525), 36525), passes, resetAfter(model.Century)),
			at(0, allow(tokens(1e12, ms, 1e12), 1e12), passes),
			at(us, peek(tokens(1e12, ms, 1e12)), remaining(1e9)),
		}},
		{"refused calls don't hold back the refill", slices.Concat(
			refill(0), refill(sec), refill(2*sec), []step{at(3*sec, allow(tokens(1, sec, 1), 1), passes)},
		)},
		{"a leaky bucket paces its callers", []step{
			at(0, allow(leaky(10, sec, 5), 1), passes, delay(0)),
			at(0, allow(leaky(10, sec, 5), 1), passes, delay(100*ms)),
			at(0, allow(leaky(10, sec, 5), 1), passes, delay(200*ms)),
			at(0, allow(leaky(10, sec, 5), 1), passes, delay(300*ms)),
			at(0, allow(leaky(10, sec, 5), 1), passes, delay(400*ms)),
			at(0, allow(leaky(10, sec, 5), 1), refused, delay(0), retryAfter(100*ms)),
		}},
		{"a log counts calls in one microsecond", slices.Concat(
			repeat(5, 0, at(0, allow(slidingLog(5, mins), 1), passes)),
			repeat(5, 0, at(0, allow(slidingLog(5, mins), 1), refused)),
		)},
		{"a log takes large costs", []step{
			at(0, allow(slidingLog(20_000, mins), 10_000), passes),
			at(0, allow(slidingLog(20_000, mins), 10_000), passes),
			at(0, allow(slidingLog(20_000, mins), 1), refused),
		}},
		{"no limit", []step{
			at(0, allow(model.Limit{Algorithm: model.Unlimited, Name: "free"}, 1e12), passes, remaining(math.MaxInt64)),
		}},
	}
}

// refill returns a second of calls, ten times as many as a bucket admits.
func refill(start time.Duration) []step {
	call := allow(tokens(1, sec, 1), 1)
	return append([]step{at(start, call, passes)}, repeat(9, 100*ms, at(start+100*ms, call, refused))...)
}

// forEachRate returns the timelines that a function writes, for each way of counting.
func forEachRate(write func(Rate) []timeline) (lines []timeline) {
	for _, name := range slices.Sorted(maps.Keys(Rates)) {
		for _, line := range write(Rates[name]) {
			lines = append(lines, timeline{line.name + "/" + name, line.steps})
		}
	}
	return lines
}

// anyRateTimelines show what the algorithms have in common.
func anyRateTimelines() []timeline {
	return forEachRate(func(rate Rate) []timeline {
		three, ten := rate(3, mins), rate(10, mins)
		return []timeline{
			{"Remaining counts down and stays at 0", []step{
				at(0, allow(three, 1), passes, remaining(2)),
				at(0, allow(three, 1), passes, remaining(1)),
				at(0, allow(three, 1), passes, remaining(0)),
				at(0, allow(three, 1), refused, remaining(0)),
				at(0, allow(three, 1), refused, remaining(0)),
			}},
			{"a refusal costs nothing", []step{
				at(0, allow(ten, 8), passes, charged(8)),
				at(0, allow(ten, 5), refused, charged(0), remaining(2)),
				at(0, allow(ten, 2), passes),
			}},
			{"a bad cost costs nothing", []step{
				at(0, allow(ten, 5), passes),
				at(0, allow(ten, 100), fails(redislimit.ErrTooLarge)),
				at(0, allow(ten, -1), fails(redislimit.ErrInvalid)),
				at(0, allow(ten, 5), passes),
			}},
			{"looking costs nothing", []step{
				at(0, peek(ten), passes, remaining(10), resetAfter(0)),
				at(0, allow(ten, 0), passes, remaining(10), resetAfter(0)),
				at(0, allow(ten, 10), passes),
				at(0, peek(ten), refused),
				at(0, allow(ten, 0), passes, remaining(0)),
			}},
			{"AllowUpTo takes what fits", []step{
				at(0, upTo(ten, 4), passes, charged(4)),
				at(0, upTo(ten, math.MaxInt64), passes, charged(6), remaining(0)),
				at(0, upTo(ten, 4), refused, charged(0)),
			}},
			{"a changed plan keeps what was used", []step{
				at(0, allow(rate(2, mins), 2), passes),
				at(0, upTo(rate(5, mins), 5), passes, charged(3)),
				at(0, allow(rate(5, mins), 1), refused),
				at(0, allow(rate(2, mins), 1), refused, remaining(0)),
				at(0, allow(rate(0, mins), 7), refused, retryAfter(mins)),
				at(0, peek(rate(6, mins)), remaining(1)),
			}},
			{"a key in steady use outlives its first TTL", repeat(12, 25*sec, at(0, allow(ten, 3), passes))},
			{"limits on one key count apart", []step{
				at(0, allow(rate(100, 30*sec), 40), passes, remaining(60)),
				at(0, allow(rate(1, sec), 1), passes),
				at(0, allow(rate(1, sec), 1), refused),
				at(0, allow(shadow(rate(100, 30*sec)), 1), remaining(99)),
				at(0, allow(rate(100, 30*sec), 1), passes, remaining(59)),
			}},
			{"keys count apart", keysCountApart(rate(1, mins))},
		}
	})
}

// keysCountApart uses up a limit of 1 on keys that could be mistaken for each other, or for hash tags.
func keysCountApart(l model.Limit) []step {
	long := strings.Repeat("x", 1000)
	var first, second []step
	for _, key := range []string{
		redislimit.Key("aa", "b"), redislimit.Key("a", "ab"), redislimit.Key("a:b", "c"), redislimit.Key("a", "b:c"),
		"a", "{}", "}x", "a{b}c", "\x00\xff\r\n", long + "1", long + "2",
	} {
		first = append(first, at(0, keyed(key, allow(l, 1)), passes))
		second = append(second, at(0, keyed(key, allow(l, 1)), refused))
	}
	return append(first, second...)
}
