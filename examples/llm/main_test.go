package main

import (
	"context"
	"errors"
	"iter"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/examples/internal/exampletest"
)

// streams returns a model that sends so many chunks, with a pause after each.
func streams(chunks int, tokensEach int64, pause time.Duration) model {
	return func(ctx context.Context, _ request) iter.Seq2[chunk, error] {
		return func(yield func(chunk, error) bool) {
			for range chunks {
				if !yield(chunk{tokens: tokensEach}, nil) {
					return
				}
				select {
				case <-time.After(pause):
				case <-ctx.Done():
					yield(chunk{}, ctx.Err())
					return
				}
			}
		}
	}
}

func discard(string) {}

// ask makes a call, and checks which limit refuses it, if any.
func ask(t *testing.T, limiter *redislimit.Limiter, maxTokens int64, generate model, refusedBy string) {
	t.Helper()
	err := answer(t.Context(), limiter, request{user: "user", maxTokens: maxTokens}, generate, discard)
	if over, ok := errors.AsType[overBudgetError](err); over.limit != refusedBy || !ok && err != nil {
		t.Errorf("got %v, want a refusal by %q", err, refusedBy)
	}
}

func wantUsed(t *testing.T, limiter *redislimit.Limiter, want int64, limits ...redislimit.Limit) {
	t.Helper()
	for _, limit := range limits {
		if d, err := limiter.Peek(t.Context(), "user", limit); err != nil || d.Used != want {
			t.Errorf("%s has %d used (%v), want %d", limit.Name(), d.Used, err, want)
		}
	}
}

func TestTokensAreChargedAsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		ask(t, limiter, 8_000, streams(10, 100, time.Second), "")
		wantUsed(t, limiter, 1_000, tokenLimits...)
		ask(t, limiter, 0, streams(20, 333, time.Second), "")
		wantUsed(t, limiter, 7_660, tokenLimits...)
		ask(t, limiter, 4_000, streams(1, 1, 0), "llm-tokens")
		wantUsed(t, limiter, 0, requests, inFlight)

		huge := request{user: "user", prompt: "a prompt", maxTokens: math.MaxInt64}
		if err := answer(t.Context(), limiter, huge, streams(1, 1, 0), discard); !errors.Is(err, redislimit.ErrTooLarge) {
			t.Errorf("a call that can never fit: %v", err)
		}
	})
}

func TestACallWithNoCapIsChargedAnEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		req := request{user: "user", prompt: strings.Repeat("four", 4_000)}
		var running sync.WaitGroup
		running.Go(func() {
			if err := answer(t.Context(), limiter, req, streams(1, 1, time.Second), discard); err != nil {
				t.Error(err)
			}
		})
		synctest.Wait()
		wantUsed(t, limiter, 4_000+usualAnswer, tokenLimits...)
		if err := answer(t.Context(), limiter, req, streams(1, 1, 0), discard); !errors.As(err, new(overBudgetError)) {
			t.Errorf("a second such call got %v, want a refusal", err)
		}
		running.Wait()
	})
}

func TestAStreamIsCutWhenTheMonthIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		ask(t, limiter, 0, streams(math.MaxInt, 300, time.Second), "llm-month")
		d, err := limiter.Peek(t.Context(), "user", perMonth)
		if over := d.Used - perMonth.Max(); err != nil || over < 0 || over > chargeEvery+300 {
			t.Errorf("the stream ended %d tokens past the budget (%v)", over, err)
		}
		time.Sleep(time.Hour)
		ask(t, limiter, 1, streams(1, 1, 0), "llm-month")
		time.Sleep(time.Until(d.PeriodEnd))
		ask(t, limiter, 1, streams(1, 1, 0), "")
	})
}

func TestSmallCallsRunOutOfRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		for range 10 {
			ask(t, limiter, 10, streams(1, 10, 0), "")
		}
		ask(t, limiter, 10, streams(1, 10, 0), "llm-requests")
		wantUsed(t, limiter, 100, tokenLimits...)
	})
}

func TestTwoCallsAtOnceHoweverLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		var running sync.WaitGroup
		for range 2 {
			running.Go(func() { ask(t, limiter, 100, streams(1, 100, 5*time.Minute), "") })
		}
		time.Sleep(4 * time.Minute)
		ask(t, limiter, 100, streams(1, 100, 0), "llm-in-flight")
		running.Wait()
		ask(t, limiter, 100, streams(1, 100, 0), "")
	})
}

func TestAnAbandonedCallPaysForWhatItUsed(t *testing.T) {
	for _, tokens := range []int64{500, 5_000} { // under the estimate, and over it
		synctest.Test(t, func(t *testing.T) {
			limiter := exampletest.NewLimiter(t)
			ctx, hangUp := context.WithCancel(t.Context())
			err := answer(ctx, limiter, request{user: "user"}, streams(9, tokens, time.Minute), func(string) { hangUp() })
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want a cancellation", err)
			}
			wantUsed(t, limiter, tokens, tokenLimits...)
			wantUsed(t, limiter, 0, inFlight)
		})
	}
}

func TestProgram(t *testing.T) {
	const want = `ONE TWO (2000 used this month)
WITH NO CAP THIS RUNS PAST ITS ESTIMATE (10000 used this month)
over the llm-tokens budget; try again in 1m1s (10000 used this month)
`
	if got := exampletest.Output(t, main); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
