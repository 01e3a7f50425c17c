package grpclimit_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/grpclimit"
)

func logTo(log *strings.Builder) grpclimit.Option {
	return grpclimit.WithLogger(slog.New(slog.NewTextHandler(log, nil)))
}

func TestMistakesAreLoggedAtStartUp(t *testing.T) {
	l := newLimiter(t)
	invalid, permits := redislimit.SlidingLog("api", -1, time.Hour), redislimit.Concurrency("slots", 1, time.Hour)
	for _, c := range []struct {
		build func(grpclimit.Option)
		want  string
	}{
		{func(o grpclimit.Option) { grpclimit.Unary(l, invalid, everyone, o) }, "n is -1"},
		{func(o grpclimit.Option) { grpclimit.Stream(l, invalid, everyone, o) }, "n is -1"},
		{func(o grpclimit.Option) { grpclimit.Messages(l, invalid, everyone, o) }, "n is -1"},
		{func(o grpclimit.Option) { grpclimit.Messages(l, permits, everyone, o) }, "can't hold a permit"},
		{func(o grpclimit.Option) { grpclimit.Unary(nil, permits, everyone, o) }, "limiter is nil"},
		{func(o grpclimit.Option) { grpclimit.UnaryFunc(l, nil, o) }, "function is nil"},
		{func(o grpclimit.Option) { grpclimit.Stream(l, permits, everyone, o) }, ""},
	} {
		var log strings.Builder
		c.build(logTo(&log))
		if got := log.String(); !strings.Contains(got, c.want) || strings.Count(got, "\n") != min(len(c.want), 1) {
			t.Errorf("logged %q, want %q", got, c.want)
		}
	}
}

func TestUntrustedProxyIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	t.Cleanup(func() { // after the server has stopped
		if got := log.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `peer=127.0.0.1 setting="the trustedProxies of grpclimit.ByIP"`) {
			t.Errorf("logged %q, want one line with the peer and the setting", got)
		}
	})
	c := serve(t, &service{}, limited(newLimiter(t), redislimit.SlidingLog("api", 9, time.Hour), grpclimit.ByIP(), logTo(&log))...).client(t)
	for _, call := range callers {
		wantCode(t, call(metadata.AppendToOutgoingContext(t.Context(), "x-forwarded-for", "192.0.2.1"), c), codes.OK)
	}
}
