package grpclimit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
)

type overrideFunc func(redislimit.Limit) redislimit.Limit

func (f overrideFunc) Override(_ string, limit redislimit.Limit) redislimit.Limit { return f(limit) }

func banningForAnHour(t *testing.T) *redislimit.Limiter {
	until := time.Now().Add(time.Hour)
	return newLimiter(t, redislimit.WithOverrides(overrideFunc(func(limit redislimit.Limit) redislimit.Limit { return limit.Ban(until) })))
}

func TestOverrideApplies(t *testing.T) {
	forBothKinds(t, func(t *testing.T, call caller) {
		l := newLimiter(t, redislimit.WithOverrides(overrideFunc(func(limit redislimit.Limit) redislimit.Limit { return limit.Resize(2, 0) })))
		c := serve(t, &service{}, limited(l, redislimit.SlidingLog("api", 1, time.Hour), everyone)...).client(t)
		for _, want := range []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted} {
			wantCode(t, call(t.Context(), c), want)
		}
	})
}

func TestBanRefusesUnderUnlimited(t *testing.T) {
	free := redislimit.Unlimited("free")
	forBothKinds(t, func(t *testing.T, call caller) {
		l := banningForAnHour(t)
		err := call(t.Context(), serve(t, &service{}, limited(l, free, everyone)...).client(t))
		wantCode(t, err, codes.ResourceExhausted)
		wantEqual(t, "RetryInfo", retryInfo(t, err), time.Hour)
		wantCode(t, call(within(t, time.Minute), serve(t, &service{}).client(t, paced(l, free, everyone)...)), codes.DeadlineExceeded)
	})
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, &service{}, grpc.StreamInterceptor(grpclimit.Messages(banningForAnHour(t), free, everyone)))
		wantCode(t, upload(1)(t.Context(), s.client(t)), codes.ResourceExhausted)
	})
}
