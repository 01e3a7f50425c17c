package main

import (
	"context"
	"fmt"
	"iter"
	"log"
	"time"

	"github.com/redislimit/redislimit"
)

const (
	bytesPerToken = 4
	usualAnswer   = 2_000 // tokens
	chargeEvery   = 500   // tokens past the estimate
)

var (
	requests  = redislimit.TokenBucket("llm-requests", 60, time.Minute, 10)
	inFlight  = redislimit.Concurrency("llm-in-flight", 2, 30*time.Second)
	perMinute = redislimit.SlidingWindow("llm-tokens", 10_000, time.Minute, time.Second)
	perMonth  = redislimit.Quota("llm-month", 1_000_000, redislimit.Monthly, time.UTC)

	tokenLimits = []redislimit.Limit{perMinute, perMonth}
)

type request struct {
	user, prompt string
	maxTokens    int64 // of the answer; 0 if the client left it out
}

// A chunk is a piece of an answer, and the tokens used since the piece before.
type chunk struct {
	text   string
	tokens int64
}

// A model streams an answer.
type model func(context.Context, request) iter.Seq2[chunk, error]

type overBudgetError struct {
	limit      string
	retryAfter time.Duration
}

func (e overBudgetError) Error() string {
	return fmt.Sprintf("over the %s budget; try again in %v", e.limit, e.retryAfter.Round(time.Second))
}

// estimate is never 0, which in a Request would be a cost of 1.
func (r request) estimate() int64 {
	answer := r.maxTokens
	if answer <= 0 {
		answer = usualAnswer
	}
	return int64(len(r.prompt)/bytesPerToken) + min(answer, perMonth.Max())
}

// answer streams a model's answer to send, within the user's budget.
func answer(ctx context.Context, limiter *redislimit.Limiter, req request, generate model, send func(string)) error {
	estimate := req.estimate()
	permit, d, err := limiter.AcquireAll(ctx,
		redislimit.Request{Key: req.user, Limit: requests},
		redislimit.Request{Key: req.user, Limit: inFlight},
		redislimit.Request{Key: req.user, Limit: perMinute, Cost: estimate},
		redislimit.Request{Key: req.user, Limit: perMonth, Cost: estimate},
	)
	if err != nil {
		return err
	}
	if !d.Allowed {
		return overBudgetError{d.Limit.Name(), d.RetryAfter}
	}
	defer permit.Release(ctx) //nolint:errcheck // An unreleased permit expires by itself.

	var used, extra int64 // extra is what has been charged beyond the estimate
	defer func() { settle(ctx, limiter, &d, used-extra) }()

	for chunk, err := range generate(ctx, req) {
		if used += chunk.tokens; err != nil {
			return err
		}
		send(chunk.text)
		if unpaid := used - estimate - extra; unpaid >= chargeEvery {
			extra += unpaid
			if err := charge(ctx, limiter, req.user, unpaid); err != nil {
				return err
			}
		}
	}
	return nil
}

// charge counts tokens that are used already, and fails once the month is spent.
// Going past the minute's limit only delays the user's next call.
func charge(ctx context.Context, limiter *redislimit.Limiter, user string, tokens int64) error {
	month, err := limiter.Charge(ctx, user, perMonth, tokens)
	if err == nil {
		_, err = limiter.Charge(ctx, user, perMinute, tokens)
	}
	if err == nil && month.Remaining == 0 {
		return overBudgetError{perMonth.Name(), month.ResetAfter}
	}
	return err
}

// settle replaces the estimate that d was charged.
func settle(ctx context.Context, limiter *redislimit.Limiter, d *redislimit.Decision, tokens int64) {
	for _, limit := range tokenLimits {
		if err := limiter.Settle(ctx, d.Part(limit.Name()), tokens); err != nil {
			log.Printf("the estimate stands under %s: %v", limit.Name(), err)
		}
	}
}
