package conformance

import (
	"slices"

	"github.com/redislimit/redislimit"
)

func fairShareTimelines() []timeline {
	hog, small := fairShare(1, sec, 20, "hog"), fairShare(1, sec, 20, "small")
	return []timeline{
		{"a hog leaves room for a newcomer", slices.Concat(
			repeat(10, 0, at(0, allow(hog, 1), passes)),
			[]step{
				at(0, allow(hog, 1), refused, remaining(0), used(10)),
				at(0, allow(small, 3), passes, used(13), resetAfter(13*sec)),
			},
		)},
		{"a pool holds no more than its burst", []step{
			at(0, allow(hog, 20), passes),
			at(0, allow(small, 1), refused, retryAfter(sec)),
			at(sec, allow(small, 1), passes),
			at(sec, reset(hog)),
			at(sec, allow(hog, 1), refused, used(20)),
		}},
		{"blocks and penalties are a member's own", []step{
			at(0, block(hog, hour)),
			at(0, allow(hog, 1), blocked, retryAfter(hour)),
			at(0, allow(penalty(small, mins), 15), passes),
			at(0, allow(penalty(small, mins), 15), blocked),
			at(0, unblock(hog)),
			at(0, allow(hog, 1), passes),
			at(30*sec, allow(small, 1), blocked, retryAfter(30*sec)),
			at(mins, allow(small, 1), passes),
		}},
		{"a block outlasts the pool's units", []step{
			at(0, block(hog, day)),
			at(0, allow(small, 1), passes),
			at(hour, allow(small, 1), passes),
			at(2*hour, allow(hog, 1), blocked),
		}},
		{"pools are charged together", []step{
			at(0, keyed("b", allow(hog, 5)), passes),
			at(0, all(of("a", hog, 2), of("b", small, 3)), passes, part(0, used(2)), part(1, used(8))),
			at(0, keyed("b", peek(hog)), used(8)),
			at(0, all(of("a", hog, 1), of("a", small, 1)), fails(redislimit.ErrInvalid)),
		}},
	}
}
