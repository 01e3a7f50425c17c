package conformance

import (
	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

func usageTimelines() []timeline {
	monthly := quotaOfOne(model.Months, 15, "Asia/Kathmandu")
	return append(forEachRate(usageAnyRate), []timeline{
		{"an unused key has a period", []step{
			at(10*sec, peek(fixed(5, mins)), used(0), resetAfter(0), periodEnds(mins)),
			at(10*sec, peek(fromFirst(5, mins)), periodEnds(70*sec)),
			at(10*sec, peek(monthly), periodEnds(on("2026-01-15T00:00:00+05:45"))),
		}},
		{"a block doesn't move the period", []step{
			at(10*sec, allow(fromFirst(5, mins), 2), periodEnds(70*sec)),
			at(20*sec, block(fromFirst(5, mins), hour)),
			at(30*sec, peek(fromFirst(5, mins)), used(2), periodEnds(70*sec), refillAfter(hour-10*sec)),
		}},
		{"a bucket's use rounds up", []step{
			at(0, allow(tokens(1, sec, 10), 4), used(4), refillAfter(sec)),
			at(1500*ms, peek(tokens(1, sec, 10)), used(3), remaining(7), refillAfter(500*ms)),
		}},
		{"a log refills with its oldest call, or the one that ends its debt", []step{
			at(0, allow(slidingLog(3, mins), 1), refillAfter(mins)),
			at(10*sec, allow(slidingLog(3, mins), 2), refillAfter(50*sec)),
			at(20*sec, charge(slidingLog(3, mins), 1), used(4), refillAfter(50*sec)),
		}},
		{"permits are used while they are held", []step{
			at(0, named("A", acquire(permits(2, hour))), used(1)),
			at(0, charge(permits(2, hour), 1), fails(redislimit.ErrInvalid)),
			at(0, block(permits(2, hour), mins)),
			at(0, unblock(permits(2, hour))),
			at(0, acquire(permits(2, hour)), passes, used(2)),
		}},
	}...)
}

func usageAnyRate(rate Rate) []timeline {
	ten := rate(10, mins)
	return []timeline{
		{"a Charge counts past the limit, and can be settled", []step{
			at(0, allow(ten, 4), passes, used(4)),
			at(0, named("A", charge(penalty(ten, hour), 21)), passes, charged(21), used(25), remaining(0), delay(0)),
			at(0, allow(ten, 0), refused, notBlocked, used(25)),
			at(0, settle("A", 1), used(5), remaining(5)),
			at(0, charge(ten, 0), passes, used(5)),
			at(0, charge(ten, -1), fails(redislimit.ErrInvalid)),
			at(0, charge(ten, model.MaxCount+1), fails(redislimit.ErrInvalid)),
		}},
		{"a Charge counts on a suspended limit", []step{
			at(0, allow(ten, 4), passes),
			{call: charge(rate(0, mins), 3), want: []expectation{passes, charged(3)}, bounded: true},
			at(0, peek(ten), used(7)),
		}},
		{"Unblock keeps what was used", []step{
			at(0, allow(ten, 4), passes),
			at(0, block(ten, hour)),
			at(0, named("A", charge(ten, 2)), passes, notBlocked, used(6), remaining(0)),
			at(0, peek(ten), blocked, used(6)),
			at(0, unblock(ten)),
			at(0, settle("A", 1), remaining(5)),
			at(0, allow(penalty(ten, hour), 6), blocked),
			at(0, unblock(ten)),
			at(0, allow(ten, 5), passes, used(10)),
		}},
		{"what was used, and a block, survive a Resize", []step{
			at(0, allow(ten, 8), passes),
			at(0, peek(ten.Resize(5, 0)), refused, used(8)),
			at(0, allow(ten.Resize(20, 0), 12), passes, remaining(0)),
			at(0, block(ten, hour)),
			at(0, peek(ten.Resize(100, 0)), blocked, used(20)),
		}},
	}
}

func banTimelines() []timeline {
	return forEachRate(func(rate Rate) []timeline {
		ten, unlimited := rate(10, mins), model.Limit{Algorithm: model.Unlimited, Name: "free"}
		return []timeline{
			{"a ban refuses, and writes nothing", []step{
				at(0, allow(banned(penalty(ten, hour)), 1), refused, blocked, remaining(0)),
				at(0, allow(banned(ten), 0), refused, blocked),
				at(0, upTo(banned(ten), 3), refused, blocked),
				at(0, allow(banned(unlimited), 1), refused, blocked),
				at(0, all(of("k", ten, 1), of("b", banned(ten), 1)), refused, boundBy("b"), part(0, passes)),
				at(0, peek(ten), passes, used(0)),
			}},
			{"Peek, Charge and Settle go through a ban", []step{
				at(0, named("A", charge(banned(ten), 5)), passes, used(5)),
				at(0, settle("A", 3), used(3)),
				at(0, peek(banned(ten)), refused, blocked, used(3), remaining(0)),
			}},
			{"a shadow ignores a ban", []step{
				at(0, allow(banned(shadow(ten)), 4), passes, charged(4), remaining(6)),
			}},
		}
	})
}
