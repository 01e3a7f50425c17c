package conformance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// deepestLogDebt is where a SlidingLog stops counting.
const deepestLogDebt = 1<<24 - 1

// An Answer is what a call returned.
type Answer struct {
	Decision model.Decision
	Err      error
}

// String shows the answer in a few lines.
func (a Answer) String() string {
	if a.Err != nil {
		return fmt.Sprint("error: ", a.Err)
	}
	text := show(a.Decision)
	for _, part := range a.Decision.Parts {
		text += "\n\t\tpart " + show(part)
	}
	return text
}

func show(d model.Decision) string {
	if d.Key == "" {
		return fmt.Sprint("done, cost ", d.Cost)
	}
	text := fmt.Sprintf("%q %s: allowed %t, cost %d, remaining %d, used %d, retry %v, refill %v, reset %v, delay %v, at %d",
		d.Key, d.Limit.Name, d.Allowed, d.Cost, d.Remaining, d.Used, d.RetryAfter, d.RefillAfter, d.ResetAfter, d.Delay, d.At.UnixMicro())
	if !d.PeriodEnd.IsZero() {
		text += fmt.Sprint(", period ends in ", d.PeriodEnd.Sub(d.At))
	}
	return text + fmt.Sprintf(", blocked %t, shadowed %t, degraded %t", d.Blocked, d.Shadowed, d.Degraded)
}

// WithShares returns a call that tells the model what the limiter found a FairShare's members entitled to.
func WithShares(c model.Call, got Answer) model.Call {
	if got.Err != nil {
		return c
	}
	c.Requests = slices.Clone(c.Requests)
	for i, r := range c.Requests {
		if d := PartsOf(got.Decision)[i]; r.Limit.Algorithm == model.FairShare {
			c.Requests[i].OverShare = !d.Allowed || d.Shadowed
			if c.Verb == model.AllowUpTo && d.Cost > 0 {
				c.Requests[i].Cost = min(r.Cost, d.Cost)
			}
		}
	}
	return c
}

// Agree reports whether the limiter's answer is one that the model's permits.
func Agree(got, want Answer) bool {
	switch {
	case errors.Is(want.Err, model.ErrInvalid):
		return errors.Is(got.Err, redislimit.ErrInvalid) && !got.Decision.Allowed
	case errors.Is(want.Err, model.ErrTooLarge):
		return errors.Is(got.Err, redislimit.ErrTooLarge) && !got.Decision.Allowed
	default:
		return got.Err == nil && same(got.Decision, want.Decision)
	}
}

func same(got, want model.Decision) bool {
	if want.Parts != nil {
		// A permit's hint is the limiter's to choose, and may decide which part binds.
		return slices.EqualFunc(got.Parts, want.Parts, same) && equal(got, model.Summarize(got.Parts))
	}
	if want.Key == "" {
		return got.Cost == want.Cost && !got.Allowed
	}
	if want.Limit.IsStateless() {
		got.At = want.At // no trip, so not by Redis's clock
	}
	if want.Limit.IsBanned() && (got.RetryAfter > 0) == (want.RetryAfter > 0) {
		// A ban ends by the caller's clock, which the model doesn't have.
		want.At, want.RetryAfter, want.RefillAfter, want.ResetAfter = got.At, got.RetryAfter, got.RefillAfter, got.ResetAfter
	}
	if want.Limit.Algorithm == model.FairShare && got.Remaining <= want.Remaining && got.RetryAfter >= want.RetryAfter {
		// The model has the pool's numbers, which only bound the member's.
		want.Remaining, want.RefillAfter = got.Remaining, got.RefillAfter
		if !want.Allowed {
			want.RetryAfter = got.RetryAfter
		}
	}
	if want.Limit.Algorithm == model.SlidingLog && want.Used > deepestLogDebt && got.Used > want.Limit.N {
		got.Used = want.Used
	}
	if want.Limit.Algorithm == model.Concurrency && !want.Allowed && want.Limit.N > 0 &&
		want.RetryAfter <= model.PermitHint && 0 < got.RetryAfter && got.RetryAfter <= model.PermitHint {
		got.RetryAfter = want.RetryAfter
	}
	if want.Limit.Algorithm == model.Concurrency && (got.RefillAfter > 0) == (want.RefillAfter > 0) {
		got.RefillAfter = want.RefillAfter // a permit may be released at any time
	}
	return got.Parts == nil && equal(got, want)
}

// equal compares every field but Parts.
func equal(a, b model.Decision) bool {
	return a.Limit == b.Limit && a.At.Equal(b.At) && show(a) == show(b)
}

// micros rounds a duration down to the limiter's resolution.
func micros(d time.Duration) time.Duration { return d.Truncate(time.Microsecond) }
