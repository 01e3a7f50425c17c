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

type slidingLog struct{}

func (slidingLog) id() Algorithm { return AlgorithmSlidingLog }

func (slidingLog) describe(l spec) string { return l.rate() }

func (slidingLog) validate(l spec) error {
	return cmp.Or(checkCount("n", l.n, 0, longestLog), checkPeriod("window", l.per, shortestPeriod))
}

func (slidingLog) fill(rule *script.Rule, l spec) {
	window := micros(l.per)
	rule.State.Code, rule.State.Period = "s", window
	fillSliding(rule, 1, window, logTotalWidth)
}

func (slidingLog) explain(l spec, a script.Answer, cost int64) outlook {
	used, lastEnds, fits := a.Report[0], a.Report[1], a.Report[2]
	o := outlook{used: used, untilEmpty: until(a.At, lastEnds)}
	if used+cost > l.max {
		o.untilFits = until(a.At, fits)
	}
	return o
}

type slidingWindow struct{ slidingLog }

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

func (slidingWindow) fill(rule *script.Rule, l spec) {
	window, slot := micros(l.per), micros(l.precision)
	rule.State.Code, rule.State.Period, rule.State.Precision = "w", window, slot
	fillSliding(rule, slot, window+slot, windowTotalWidth)
}

// fillSliding gives an entry's end just the bytes that tell apart all the entries that can count at once.
func fillSliding(rule *script.Rule, step, hold, totalWidth int64) {
	endWidth := int64(bits.Len64(uint64(hold/step+1))+7) / 8
	rule.File, rule.Numbers = script.Sliding, [4]int64{step, hold, endWidth, totalWidth}
}
