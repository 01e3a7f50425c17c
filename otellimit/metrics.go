package otellimit

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// The attributes of metrics have no prefix, so that the alert rules and the
// dashboard written for promlimit serve here too.
const (
	opKey       = attribute.Key("op")
	limitKey    = attribute.Key("limit")
	outcomeKey  = attribute.Key("outcome")
	degradedKey = attribute.Key("degraded")
	nodeKey     = attribute.Key("node")
)

// callMetrics are the instruments that each call updates.
type callMetrics struct {
	decisions metric.Int64Counter
	calls     metric.Int64Counter
	durations metric.Float64Histogram

	// Building a set of attributes costs more than recording with it, so each is
	// built once. The labels are bounded, and so these are.
	callOptions sync.Map // call → *callOptions
	partOptions sync.Map // outcome.Part → []metric.AddOption
}

type call struct {
	op       string
	outcome  outcome.Outcome
	degraded bool
}

type callOptions struct {
	count    []metric.AddOption
	duration []metric.RecordOption
}

func (m *callMetrics) register(meter metric.Meter) error {
	var errs [3]error
	m.decisions, errs[0] = meter.Int64Counter("redislimit.decisions", metric.WithUnit("{decision}"),
		metric.WithDescription("Requests for admission, counted once for each limit that was asked."))
	m.calls, errs[1] = meter.Int64Counter("redislimit.calls", metric.WithUnit("{call}"),
		metric.WithDescription("Calls to the limiter."))
	m.durations, errs[2] = meter.Float64Histogram("redislimit.call.duration", metric.WithUnit("s"),
		metric.WithDescription("How long calls to the limiter took. For a wait, that includes the waiting."),
		metric.WithExplicitBucketBoundaries(outcome.DurationBuckets()...))
	return errors.Join(errs[:]...)
}

func (m *callMetrics) recordCall(ctx context.Context, e *redislimit.Event) {
	opts := memo(&m.callOptions, call{e.Op, outcome.OfCall(e), e.Decision.Degraded}, func(c call) *callOptions {
		op := opKey.String(c.op)
		return &callOptions{
			count:    []metric.AddOption{metric.WithAttributes(op, outcomeKey.String(string(c.outcome)), degradedKey.Bool(c.degraded))},
			duration: []metric.RecordOption{metric.WithAttributes(op)},
		}
	})
	m.calls.Add(ctx, 1, opts.count...)
	m.durations.Record(ctx, e.Elapsed.Seconds(), opts.duration...)
}

func (m *callMetrics) recordPart(ctx context.Context, part outcome.Part) {
	opts := memo(&m.partOptions, part, func(p outcome.Part) []metric.AddOption {
		return []metric.AddOption{metric.WithAttributes(limitKey.String(p.Limit), outcomeKey.String(string(p.Outcome)), degradedKey.Bool(p.Degraded))}
	})
	m.decisions.Add(ctx, 1, opts...)
}

// memo returns build(key), which it keeps in built for the next time.
func memo[K comparable, V any](built *sync.Map, key K, build func(K) V) V {
	value, ok := built.Load(key)
	if !ok {
		value, _ = built.LoadOrStore(key, build(key))
	}
	return value.(V)
}
