package redislimit

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	longestLog = 1_000_000
	mostSlots  = 1000
	// deepestRefund is how many entries a refund may have to move, from the nearer end of a log.
	deepestRefund = 5000

	// The bytes of an entry's running total: room for 16 times the largest n, and more.
	logTotalWidth    = 3
	windowTotalWidth = 6
)

// SlidingLog admits at most n units in any span of window. A unit stops counting exactly window after it
// was admitted. Its memory grows with the calls that still count, so n is at most a million.
func SlidingLog(name string, n int64, window time.Duration) Limit {
	return newLimit(name, &theSlidingLog, algorithm.Spec{N: n, Max: n, Per: window})
}

// SlidingWindow admits at most n units in any span of window, in memory that doesn't depend on n. It
// counts in slots of precision, which divides window into at most 1,000. A unit stops counting window
// after its slot's end: up to one precision later than in a [SlidingLog].
func SlidingWindow(name string, n int64, window, precision time.Duration) Limit {
	return newLimit(name, &theSlidingWindow, algorithm.Spec{N: n, Max: n, Per: window, Precision: precision})
}

// The kinds of a [SlidingLog] and a [SlidingWindow].
const (
	AlgorithmSlidingLog    Algorithm = "sliding_log"
	AlgorithmSlidingWindow Algorithm = "sliding_window"
)

var slidingFile = &script.File{Name: "sliding"}

// sliding is what the log and the window have in common.
type sliding struct{}

// slidingRule gives an entry's end just the bytes that tell apart all the entries that can count at once.
func slidingRule(state script.State, step, hold, totalWidth int64) script.Rule {
	endWidth := int64(bits.Len64(uint64(hold/step+1))+7) / 8
	return script.Rule{File: slidingFile, State: state, Numbers: [4]int64{step, hold, endWidth, totalWidth}}
}

func (*sliding) Explain(l algorithm.Spec, at int64, r script.Report, cost int64) algorithm.Outlook {
	used, lastEnds, fits, refills := r[0], r[1], r[2], r[3]
	o := algorithm.Outlook{Used: used, Room: l.Max - used, UntilRefill: script.Until(at, refills), UntilEmpty: script.Until(at, lastEnds)}
	if cost > o.Room {
		o.UntilFits = script.Until(at, fits)
	}
	return o
}

func (*sliding) RefundArgs(_ algorithm.Spec, c algorithm.Charge, _ int64) []int64 {
	ends := c.Report[1]
	return []int64{c.Epoch, ends, deepestRefund}
}

// Work counts the entries that a refund may have to rewrite, and those that a first block has to move.
func (*sliding) Work(l algorithm.Spec, verb script.Verb) int {
	const rewrittenPerKey, movedPerKey = 100, 4000
	entries := l.Max
	if l.Precision > 0 {
		entries = min(entries, mostSlots)
	}
	switch verb {
	case script.Refund:
		return int(min(entries/2, deepestRefund) / rewrittenPerKey)
	case script.Block, script.Unblock:
		return int(entries / movedPerKey)
	}
	return 0
}

type slidingLog struct{ sliding }

var theSlidingLog slidingLog

func (*slidingLog) ID() string { return string(AlgorithmSlidingLog) }

func (*slidingLog) Describe(l algorithm.Spec) string { return rateOf(l) }

func (*slidingLog) Validate(l algorithm.Spec) error {
	return cmp.Or(checkCount("n", l.N, 0, longestLog), checkPeriod("window", l.Per, shortestPeriod))
}

func (*slidingLog) Resize(_ algorithm.Spec, n, _ int64) (int64, int64) {
	return min(n, longestLog), min(n, longestLog)
}

func (*slidingLog) Rule(l algorithm.Spec) script.Rule {
	window := script.Micros(l.Per)
	return slidingRule(script.State{Code: "s", Period: window}, 1, window, logTotalWidth)
}

type slidingWindow struct{ sliding }

var theSlidingWindow slidingWindow

func (*slidingWindow) ID() string { return string(AlgorithmSlidingWindow) }

func (*slidingWindow) Describe(l algorithm.Spec) string {
	return rateOf(l) + ", precision " + brief(l.Precision)
}

func (*slidingWindow) Validate(l algorithm.Spec) error {
	if err := checkPeriod("window", l.Per, shortestPeriod); err != nil {
		return err
	}
	window, slot := script.Micros(l.Per), script.Micros(l.Precision)
	if slot <= 0 || window%slot != 0 || window/slot > mostSlots {
		return fmt.Errorf("precision is %v, want one that divides the window of %v into 1 to %d slots", l.Precision, l.Per, mostSlots)
	}
	return nil
}

func (*slidingWindow) Rule(l algorithm.Spec) script.Rule {
	window, slot := script.Micros(l.Per), script.Micros(l.Precision)
	return slidingRule(script.State{Code: "w", Period: window, Precision: slot}, slot, window+slot, windowTotalWidth)
}
