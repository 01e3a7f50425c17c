package conformance

import (
	"github.com/redislimit/redislimit/internal/testkit/model"
)

func quotaTimelines() []timeline {
	daily := func(zone string) model.Limit { return quotaOfOne(model.Days, 0, zone) }
	monthly := func(day int) model.Limit { return quotaOfOne(model.Months, day, "UTC") }
	return []timeline{
		{"a day with no midnight starts at one", periods(daily("America/Santiago"),
			"2026-09-05T00:00:00-04:00", "2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00")},
		{"a day with two midnights starts at the first", periods(daily("America/Havana"),
			"2026-10-31T00:00:00-04:00", "2026-11-01T00:00:00-04:00", "2026-11-02T00:00:00-05:00")},
		{"a day's last hour is repeated", periods(daily("America/Santiago"),
			"2026-04-04T00:00:00-03:00", "2026-04-05T00:00:00-04:00")},
		{"a day of 23 hours", periods(daily("America/New_York"),
			"2026-03-08T00:00:00-05:00", "2026-03-09T00:00:00-04:00")},
		{"a day that never was", periods(daily("Pacific/Apia"),
			"2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00")},
		{"weeks start on Monday", periods(quotaOfOne(model.Weeks, 0, "Asia/Kathmandu"),
			"2026-12-21T00:00:00+05:45", "2026-12-28T00:00:00+05:45", "2027-01-04T00:00:00+05:45")},
		{"months have their own lengths", periods(monthly(1),
			"2027-12-01T00:00:00Z", "2028-01-01T00:00:00Z", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z")},
		{"day 31 is a short month's last", periods(monthly(31),
			"2026-01-31T00:00:00Z", "2026-02-28T00:00:00Z", "2026-03-31T00:00:00Z", "2026-04-30T00:00:00Z", "2026-05-31T00:00:00Z")},
		{"day 30 in a leap year", periods(monthly(30),
			"2028-01-30T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-30T00:00:00Z")},

		// The replica's own clock is the real one, which can't be near all of these.
		{"Redis's clock picks the period", []step{
			at(on("2019-06-20T00:00:00Z"), named("A", allow(monthly(1), 1)), passes, resetAfter(11*day)),
			at(on("2019-11-30T00:00:00Z"), peek(monthly(1)), passes),
			at(on("2020-02-28T00:00:00Z"), settle("A", 2), remaining(0), resetAfter(2*day)),
			at(on("2041-04-30T00:00:00Z"), block(monthly(1), hour)),
			at(on("2041-04-30T00:00:00Z"), allow(monthly(1), 1), refused, retryAfter(hour)),
			at(on("2041-09-01T00:00:00Z"), reset(monthly(1))),
			at(on("2042-02-01T00:00:00Z"), all(of("a", fixed(5, hour), 1), of("b", monthly(1), 1), of("c", daily("Asia/Beirut"), 1)),
				passes, part(0, remaining(4)), part(1, resetAfter(28*day)), part(2, resetAfter(22*hour))),
		}},
	}
}

// periods checks that a quota of 1 has periods with exactly these starts.
func periods(l model.Limit, starts ...string) (steps []step) {
	for i := range len(starts) - 1 {
		start, end := on(starts[i]), on(starts[i+1])
		steps = append(steps,
			at(start, allow(l, 1), passes, resetAfter(end-start)),
			at(end-us, allow(l, 1), refused, retryAfter(us)))
	}
	return append(steps, at(on(starts[len(starts)-1]), allow(l, 1), passes))
}

func clockTimelines() []timeline {
	const back = -hour
	held, daily := permits(1, 30*mins), quotaOfOne(model.Days, 0, "UTC")
	return append(forEachRate(func(rate Rate) []timeline {
		five := rate(5, sec)
		return []timeline{
			{"a step back neither admits nor locks out", []step{
				at(0, allow(five, 5), passes),
				at(back, allow(five, 1), refused, retryWithin(3*sec)),
				at(back+3*sec, allow(five, 1), passes),
			}},
			{"a step back keeps what was left", []step{
				at(0, allow(five, 3), passes),
				at(back, upTo(five, 5), passes, charged(2)),
				at(2*back, allow(five, 1), refused),
			}},
			{"nothing is given back across a step", []step{
				at(0, named("A", allow(five, 5)), passes),
				at(back, allow(five, 1), refused),
				at(back+3*sec, allow(five, 5), passes),
				at(back+3*sec, settle("A", 0), remaining(0)),
			}},
			{"a step back doesn't lengthen a block", []step{
				at(0, block(five, mins)),
				at(back, allow(five, 1), refused, blocked, retryWithin(mins+2*sec)),
				at(back+mins-us, allow(five, 1), refused, blocked),
				at(back+mins+2*sec, allow(five, 1), passes),
			}},
			{"a step back doesn't lengthen a penalty", []step{
				at(0, allow(penalty(five, mins), 5), passes),
				at(0, allow(penalty(five, mins), 1), refused, blocked),
				at(back, allow(penalty(five, mins), 1), refused, blocked, retryWithin(mins+2*sec)),
				at(back+mins+2*sec, allow(penalty(five, mins), 5), passes),
			}},
			{"a step forward only lets time pass", []step{
				at(0, allow(five, 5), passes),
				at(50*365*day, upTo(five, 100), passes, charged(5)),
			}},
		}
	}), []timeline{
		{"a step back adds at most two windows to a wait, however coarse the slots", []step{
			at(0, allow(sliding(1, mins, mins), 1), passes),
			at(119*sec, allow(sliding(1, mins, mins), 1), refused, retryAfter(sec)),
			at(back, allow(sliding(1, mins, mins), 1), refused, retryWithin(sec+2*mins)),
		}},
		{"a step back keeps a permit for its ttl", []step{
			at(0, acquire(held), passes),
			at(-day, acquire(held), refused),
			at(-day+30*mins-us, acquire(held), refused),
			at(-day+90*mins, acquire(held), passes),
		}},
		{"a permit is released across a step back", []step{
			at(0, named("A", acquire(held)), passes),
			at(-day, acquire(held), refused),
			at(-day, release("A")),
			at(-day, acquire(held), passes),
		}},
		{"a step back into an earlier period gives no second quota", []step{
			at(0, allow(daily, 1), passes),
			at(-sec, allow(daily, 1), refused),
			at(hour, allow(daily, 1), refused),
			at(day, allow(daily, 1), passes),
			at(-300*day, allow(daily, 1), refused, retryWithin(3*day)),
			at(-297*day, allow(daily, 1), passes),
		}},
	}...)
}
