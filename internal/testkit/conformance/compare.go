package conformance

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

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
	return fmt.Sprintf("%q %s: allowed %t, cost %d, remaining %d, retry %v, refill %v, reset %v, delay %v, blocked %t, shadowed %t, degraded %t, at %d",
		d.Key, d.Limit.Name, d.Allowed, d.Cost, d.Remaining, d.RetryAfter, d.RefillAfter, d.ResetAfter, d.Delay, d.Blocked, d.Shadowed, d.Degraded, d.At.UnixMicro())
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
