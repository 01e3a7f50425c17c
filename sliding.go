package redislimit

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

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
	return Limit{algorithm: slidingLog{}, name: name, spec: spec{n: n, max: n, per: window}}
}

// SlidingWindow admits at most n units in any span of window, in memory that doesn't depend on n. It
// counts in slots of precision, which divides window into at most 1,000. A unit stops counting window
// after its slot's end: up to one precision later than in a [SlidingLog].
func SlidingWindow(name string, n int64, window, precision time.Duration) Limit {
	return Limit{algorithm: slidingWindow{}, name: name, spec: spec{n: n, max: n, per: window, precision: precision}}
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

func (sliding) explain(l spec, at int64, r script.Report, cost int64) outlook {
	used, lastEnds, fits, refills := r[0], r[1], r[2], r[3]
	o := outlook{used: used, room: l.max - used, untilRefill: until(at, refills), untilEmpty: until(at, lastEnds)}
	if cost > o.room {
		o.untilFits = until(at, fits)
	}
	return o
}

func (sliding) refundArgs(_ spec, c charge, _ int64) []int64 {
	ends := c.report[1]
	return []int64{c.epoch, ends, deepestRefund}
}

// work counts the entries that a refund may have to rewrite, and those that a first block has to move.
func (sliding) work(l spec, verb script.Verb) int {
	const rewrittenPerKey, movedPerKey = 100, 4000
	entries := l.max
	if l.precision > 0 {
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

func (slidingLog) id() Algorithm { return AlgorithmSlidingLog }

func (slidingLog) describe(l spec) string { return l.rate() }

func (slidingLog) validate(l spec) error {
	return cmp.Or(checkCount("n", l.n, 0, longestLog), checkPeriod("window", l.per, shortestPeriod))
}

func (slidingLog) resize(_ spec, n, _ int64) (int64, int64) {
	return min(n, longestLog), min(n, longestLog)
}

func (slidingLog) rule(l spec) script.Rule {
	window := micros(l.per)
	return slidingRule(script.State{Code: "s", Period: window}, 1, window, logTotalWidth)
}

type slidingWindow struct{ sliding }

func (slidingWindow) id() Algorithm { return AlgorithmSlidingWindow }

func (slidingWindow) describe(l spec) string { return l.rate() + ", precision " + brief(l.precision) }

func (slidingWindow) validate(l spec) error {
	if err := checkPeriod("window", l.per, shortestPeriod); err != nil {
		return err
	}
	window, slot := micros(l.per), micros(l.precision)
	if slot <= 0 || window%slot != 0 || window/slot > mostSlots {
		return fmt.Errorf("precision is %v, want one that divides the window of %v into 1 to %d slots", l.precision, l.per, mostSlots)
	}
	return nil
}

func (slidingWindow) rule(l spec) script.Rule {
	window, slot := micros(l.per), micros(l.precision)
	return slidingRule(script.State{Code: "w", Period: window, Precision: slot}, slot, window+slot, windowTotalWidth)
}
