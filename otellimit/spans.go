package otellimit

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// The attributes of spans have a prefix, since a trace mixes many libraries'.
const (
	spanLimit      = attribute.Key("redislimit.limit")
	spanOutcome    = attribute.Key("redislimit.outcome")
	spanDegraded   = attribute.Key("redislimit.degraded")
	spanCost       = attribute.Key("redislimit.cost")
	spanRemaining  = attribute.Key("redislimit.remaining")
	spanRetryAfter = attribute.Key("redislimit.retry_after") // seconds
	spanErrorType  = attribute.Key("error.type")
)

// recordSpan records a call that has just ended, and returns its span's context.
func (o *Observer) recordSpan(ctx context.Context, e *redislimit.Event) context.Context {
	end := time.Now()
	d := &e.Decision
	whole := outcome.Part{Limit: o.limits.Label(d.Limit.Name()), Outcome: outcome.OfCall(e), Degraded: d.Degraded}

	attrs := spanAttributes(whole)
	switch {
	case e.Err != nil:
		attrs = append(attrs, spanErrorType.String(string(whole.Outcome)))
	case outcome.Decides(e) && !d.Degraded:
		attrs = append(attrs, spanCost.Int64(d.Cost), spanRemaining.Int64(d.Remaining), spanRetryAfter.Float64(d.RetryAfter.Seconds()))
	}

	ctx, span := o.tracer.Start(ctx, "redislimit."+e.Op, trace.WithTimestamp(end.Add(-e.Elapsed)), trace.WithAttributes(attrs...))
	if e.Err != nil {
		// Not the error's text: it may quote Redis, and Redis may quote a key.
		span.SetStatus(codes.Error, string(whole.Outcome))
	}
	if len(d.Parts) > 1 {
		for part := range o.limits.Parts(e) {
			span.AddEvent("redislimit.decision", trace.WithTimestamp(end), trace.WithAttributes(spanAttributes(part)...))
		}
	}
	span.End(trace.WithTimestamp(end))
	return ctx
}

// spanAttributes leaves room for a decision's numbers.
func spanAttributes(p outcome.Part) []attribute.KeyValue {
	return append(make([]attribute.KeyValue, 0, 6),
		spanLimit.String(p.Limit), spanOutcome.String(string(p.Outcome)), spanDegraded.Bool(p.Degraded))
}
