package conformance

import (
	"math"
	"slices"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

func settleTimelines() []timeline {
	bucket, paced, log := tokens(1, sec, 10), leaky(1, sec, 10), slidingLog(10, mins)
	return append(forEachRate(settleAnyRate), []timeline{
		{"a bucket gives back nothing that has drained", []step{
			at(0, named("A", allow(bucket, 5)), passes),
			at(0, named("B", allow(bucket, 5)), passes),
			at(0, settle("A", 0), remaining(5)),
			at(5*sec, allow(bucket, 10), passes),
			at(5*sec, settle("B", 0), remaining(0)),
		}},
		{"a busy bucket gives back what was still queued", []step{
			at(0, allow(bucket, 6), passes),
			at(0, named("A", allow(bucket, 4)), passes),
			at(5*sec, settle("A", 0), remaining(9)),
		}},
		{"a bucket gives back a call's cost whatever others were given", []step{
			at(0, named("A", allow(bucket, 2)), passes),
			at(0, named("B", allow(bucket, 8)), passes),
			at(0, settle("B", 0), remaining(8)),
			at(0, settle("A", 0), remaining(10)),
		}},
		{"a bucket gives back fractions", []step{
			at(0, named("A", allow(bucket, 4)), passes),
			at(1500*ms, allow(bucket, 3), passes),
			at(1500*ms, settle("A", 0), remaining(7), resetAfter(3*sec)),
		}},
		{"a debt saturates", []step{
			at(0, allow(tokens(1, day, 10), 4), passes),
			at(0, named("A", allow(tokens(1, day, 10), 1)), passes),
			at(0, settle("A", 1e12), remaining(0), resetAfter(model.Century)),
		}},
		{"a leaky bucket gives back only to its latest call", []step{
			at(0, named("A", allow(paced, 2)), passes),
			at(0, named("B", allow(paced, 3)), passes),
			at(0, named("C", allow(paced, 4)), passes),
			at(0, settle("A", 0), remaining(1)),
			at(0, settle("C", 0), remaining(5)),
			at(0, settle("B", 1), remaining(7)),
			at(0, allow(paced, 1), passes, delay(3*sec)),
		}},
		{"a leaky bucket gives nothing back to an earlier call's second part", []step{
			at(0, named("A", all(of("k", paced, 1), of("k", paced, 1))), passes),
			at(0, settlePart("A", 1, 0), remaining(9)),
			at(0, allow(paced, 1), passes, delay(sec)),
			at(0, settlePart("A", 0, 0), remaining(8)),
		}},
		{"a leaky bucket's call can become its latest again", []step{
			at(0, named("A", allow(paced, 4)), passes),
			at(0, named("B", allow(paced, 3)), passes),
			at(0, settle("A", 3), remaining(3)),
			at(0, settle("B", 0), remaining(6)),
			at(0, settle("A", 0), remaining(9)),
		}},
		{"an empty bucket forgets its rate", []step{
			at(0, named("A", allow(tokens(1, mins, 10), 1)), passes),
			at(0, allow(tokens(100, mins, 10), 1), passes),
			at(1500*ms, settle("A", 5), resetAfter(4*mins)),
		}},
		{"a log gives back from its middle", []step{
			at(0, allow(log, 2), passes),
			at(10*sec, named("A", allow(log, 5)), passes),
			at(20*sec, named("B", allow(log, 3)), passes),
			at(30*sec, settle("A", 0), remaining(5), resetAfter(50*sec)),
			at(30*sec, allow(log, 8), refused, retryAfter(50*sec)),
			at(30*sec, settle("B", 0), remaining(8), resetAfter(30*sec)),
		}},
		{"settling a deep debt down doesn't lengthen it", []step{
			at(0, named("A", allow(log, 1)), passes),
			at(0, settle("A", 1e12), resetAfter(mins)),
			at(30*sec, settle("A", 1e11)),
			at(30*sec, peek(log), refused, resetAfter(30*sec)),
		}},
		{"settling down returns the latest charge first", []step{
			at(0, named("A", allow(log, 3)), passes),
			at(20*sec, settle("A", 7), remaining(3), resetAfter(mins)),
			at(30*sec, settle("A", 2), remaining(8), resetAfter(30*sec)),
		}},
	}...)
}

func settleAnyRate(rate Rate) []timeline {
	ten := rate(10, mins)
	return []timeline{
		{"settling counts once", []step{
			at(0, allow(ten, 2), passes),
			at(0, named("A", allow(ten, 6)), passes),
			at(0, settle("A", 1), charged(1), remaining(7)),
			at(0, settle("A", 1), charged(1)),
			at(0, settle("A", 4), charged(4), remaining(4)),
			at(0, settle("A", 4), charged(4)),
			at(0, peek(ten), remaining(4)),
		}},
		{"settling up goes past the limit", []step{
			at(0, named("A", allow(ten, 6)), passes),
			at(0, settle("A", 25), remaining(0)),
			at(0, allow(ten, 1), refused),
			at(0, allow(penalty(ten, hour), 0), refused, notBlocked),
			at(0, settle("A", 10), remaining(0)),
			at(0, allow(ten, 0), passes),
			at(0, settle("A", 9), remaining(1)),
		}},
		{"the deepest debt can be undone", []step{
			at(0, allow(ten, 4), passes),
			at(0, named("A", allow(ten, 1)), passes),
			at(0, settle("A", 1e12), remaining(0)),
			at(0, settle("A", 1e11), remaining(0)),
			at(0, settle("A", 1), remaining(5)),
		}},
		{"deep debts don't push out other calls", deepDebts(ten)},
		{"nothing is given back across a Reset", []step{
			at(0, named("A", allow(ten, 10)), passes),
			at(0, reset(ten)),
			at(0, allow(ten, 10), passes),
			at(0, settle("A", 0), remaining(0)),
		}},
		{"nothing is given back that has expired", []step{
			at(0, named("A", allow(ten, 10)), passes),
			at(70*sec, allow(ten, 10), passes),
			at(70*sec, settle("A", 0), remaining(0)),
		}},
		{"a refusal can't be settled", []step{
			at(0, named("A", allow(ten, 10)), passes),
			at(0, named("B", allow(ten, 10)), refused),
			at(0, settle("B", 0), fails(redislimit.ErrInvalid)),
			at(0, settle("A", -1), fails(redislimit.ErrInvalid)),
			at(0, peek(ten), remaining(0)),
		}},
	}
}

// deepDebts has five calls run up the deepest debt and undo it, beside one that keeps 4 of a limit of 10.
func deepDebts(l model.Limit) []step {
	var calls, debts, undoing []step
	for _, id := range []string{"A", "B", "C", "D", "E"} {
		calls = append(calls, at(0, named(id, allow(l, 1)), passes))
		debts = append(debts, step{at: ms, call: settle(id, 1e12), bounded: true})
		undoing = append(undoing, at(ms, settle(id, 0)))
	}
	return slices.Concat([]step{at(0, allow(l, 4), passes)}, calls, debts, undoing, []step{at(ms, peek(l), remainingAtMost(6))})
}

func blockTimelines() []timeline {
	return forEachRate(func(rate Rate) []timeline {
		two := rate(2, mins)
		strict := penalty(two, hour)
		return []timeline{
			{"the later block wins", []step{
				at(0, block(two, hour)),
				at(0, block(two, sec)),
				at(mins, allow(two, 1), refused, blocked, remaining(0), retryAfter(59*mins), resetAfter(59*mins)),
				at(mins, allow(two, 0), refused, blocked, retryAfter(59*mins)),
				at(mins, block(two, hour)),
				at(61*mins-us, allow(two, 1), refused, blocked, retryAfter(us)),
				at(61*mins, allow(two, 2), passes),
			}},
			{"a short block leaves the count", []step{
				at(0, allow(two, 2), passes),
				at(0, block(two, ms)),
				at(0, allow(two, 1), refused, blocked),
				at(ms, allow(two, 1), refused, notBlocked),
			}},
			{"a block saturates, and Reset lifts it", []step{
				at(0, block(two, math.MaxInt64)),
				at(0, peek(two), refused, blocked, retryAfter(model.Century)),
				at(0, reset(two)),
				at(0, allow(two, 2), passes),
			}},
			{"calls don't extend a penalty", []step{
				at(0, allow(strict, 2), passes),
				at(0, peek(strict), refused, notBlocked),
				at(sec, allow(strict, 1), refused, blocked, retryAfter(hour)),
				at(hour, allow(strict, 1), refused, blocked, retryAfter(sec)),
				at(hour+sec, allow(strict, 2), passes),
			}},
			{"a shadow refuses nobody", []step{
				at(0, allow(shadow(two), 1), passes, charged(1), remaining(1)),
				at(0, allow(shadow(two), 2), passes, shadowed, charged(0), remaining(1), retryAfter(0)),
				at(0, allow(shadow(two), 3), passes, shadowed),
				at(0, upTo(shadow(two), 5), passes, charged(5), remaining(0), delay(0)),
				at(0, block(shadow(two), hour)),
				at(2*mins, allow(shadow(two), 1), passes, shadowed, notBlocked),
			}},
		}
	})
}

func severalTimelines() []timeline {
	return forEachRate(func(rate Rate) []timeline {
		shared, each := rate(10, mins), rate(2, mins)
		request := func(user string) model.Call { return all(of("everyone", shared, 1), of(user, each, 1)) }
		slow, paced := slidingLog(1, hour), leaky(1, sec, 100)
		return []timeline{
			{"one user's flood leaves the shared limit to others", slices.Concat(
				repeat(2, 0, at(0, request("ann"), passes, boundBy("ann"))),
				repeat(8, 0, at(0, request("ann"), refused, boundBy("ann"), part(0, passes), part(0, charged(0)))),
				[]step{at(0, request("bob"), passes, part(0, remaining(7)))},
			)},
			{"the tightest limit binds", []step{
				at(0, all(of("a", each, 2), of("b", paced, 3), of("c", shadow(slow), 1)), passes, boundBy("a")),
				at(0, all(of("b", paced, 1), of("c", shadow(slow), 1), of("d", slow, 1)), passes, boundBy("d"), delay(3*sec)),
				at(0, all(of("a", each, 1), of("d", slow, 1)), refused, boundBy("d"), retryAfter(hour), part(0, refused)),
			}},
			{"the same state twice adds up", []step{
				at(0, all(of("k", shared, 4), of("k", shared, 0)), passes, remaining(5)),
				at(0, all(of("k", shared, 3), of("k", shared, 3)), refused, remaining(5)),
				at(0, all(of("k", shared, 6), of("k", shared, 6)), fails(redislimit.ErrTooLarge)),
				at(0, all(of("k", shared, 1), of("k", each, 1)), fails(redislimit.ErrInvalid)),
				at(0, peek(shared), remaining(5)),
			}},
			{"parts settle alone or all together", []step{
				at(0, named("A", all(of("k", shared, 5), of("b", shared, 5))), passes),
				at(0, settlePart("A", 1, 2), remaining(8)),
				at(0, settlePart("A", model.Whole, 1), fails(redislimit.ErrInvalid)),
				at(0, peek(shared), remaining(5)),
				at(0, settlePart("A", model.Whole, 0)),
				at(0, all(of("k", shared, 10), of("b", shared, 10)), passes),
			}},
		}
	})
}

func permitTimelines() []timeline {
	two, rate := permits(2, hour), fixed(3, day)
	return []timeline{
		{"a permit is released once", []step{
			at(0, named("A", acquire(two)), passes, remaining(1)),
			at(0, acquire(two), passes, remaining(0)),
			at(0, named("C", acquire(two)), refused, retryWithin(sec)),
			at(0, release("C")),
			at(0, peek(two), refused),
			at(0, release("A")),
			at(0, acquire(two), passes),
			at(0, release("A")),
			at(0, acquire(two), refused),
		}},
		{"a permit that isn't renewed runs out", []step{
			at(0, named("A", acquire(two)), passes, resetAfter(hour)),
			at(mins, acquire(two), passes),
			at(hour-us, acquire(two), refused),
			at(hour, acquire(two), passes),
			at(hour, release("A")),
			at(hour, peek(two), refused),
		}},
		{"permits and rates go together", []step{
			at(0, named("A", acquireAll(of("a", two, 1), of("b", rate, 2))), passes),
			at(0, acquireAll(of("a", two, 1), of("b", rate, 2)), refused, part(0, remaining(1))),
			at(0, acquireAll(of("a", two, 1), of("a", two, 1), of("b", rate, 1)), refused, part(2, remaining(1))),
			at(0, release("A")),
			at(0, acquireAll(of("a", two, 1), of("a", two, 1), of("b", rate, 1)), passes, part(2, remaining(0))),
		}},
		{"permits can be blocked and reset", []step{
			at(0, named("A", acquire(penalty(two, mins))), passes),
			at(0, acquire(penalty(two, mins)), passes),
			at(0, acquire(penalty(two, mins)), refused, blocked, retryAfter(mins)),
			at(0, release("A")),
			at(sec, acquire(two), refused, blocked),
			at(sec, reset(two)),
			at(sec, acquire(two), passes, remaining(1)),
		}},
		{"permits have calls of their own", []step{
			at(0, allow(two, 1), fails(redislimit.ErrInvalid)),
			at(0, upTo(two, 1), fails(redislimit.ErrInvalid)),
			at(0, acquireAll(of("k", two, 2)), fails(redislimit.ErrInvalid)),
			at(0, peek(two), remaining(2)),
		}},
	}
}
