// Package otellimit reports what limiters do as OpenTelemetry metrics and spans.
//
//	redislimit.decisions           each limit's answers
//	redislimit.calls               calls, however many limits each has
//	redislimit.call.duration       how long they took
//	redislimit.node.down           1 while a node's breaker is open
//	redislimit.node.queued_calls   calls waiting for a batch
//	redislimit.node.batches        batches sent
//	redislimit.node.batched_calls  the calls in them
//
// Exported to Prometheus, these have the names and labels of package promlimit's.
//
// A call gets a span when its context is part of a trace that is being recorded.
// It never starts a trace.
//
// Keys and FairShare members never become attributes. The first 256 limit names
// do; later ones share the value "(other)", and names that aren't valid share
// "(invalid)".
package otellimit

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

const scope = "github.com/redislimit/redislimit/otellimit"

// An Observer reports on the limiters that are given it with
// [redislimit.WithObserver]. It may serve several, and adds them up.
type Observer struct {
	limits  outcome.Limits
	nodes   outcome.Nodes
	metrics callMetrics
	tracer  trace.Tracer
}

var _ redislimit.StatsObserver = (*Observer)(nil)

// An Option configures an Observer.
type Option func(*providers)

type providers struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
}

// WithMeterProvider sends metrics to p. Without it, or if p is nil, they go to
// the global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(to *providers) { to.meters = p }
}

// WithTracerProvider sends spans to p. Without it, or if p is nil, they go to
// the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(to *providers) { to.tracers = p }
}

// New returns an Observer. Limiters that report to one MeterProvider should
// share it, so that what they send to the same node is added up.
func New(opts ...Option) (*Observer, error) {
	var to providers
	for _, opt := range opts {
		if opt != nil {
			opt(&to)
		}
	}
	if to.meters == nil {
		to.meters = otel.GetMeterProvider()
	}
	if to.tracers == nil {
		to.tracers = otel.GetTracerProvider()
	}

	o := &Observer{tracer: to.tracers.Tracer(scope)}
	meter := to.meters.Meter(scope)
	if err := o.metrics.register(meter); err != nil {
		return nil, fmt.Errorf("otellimit: creating the metrics of calls: %w", err)
	}
	if err := registerNodes(meter, &o.nodes); err != nil {
		return nil, fmt.Errorf("otellimit: creating the metrics of nodes: %w", err)
	}
	return o, nil
}

// Observe reports one call. The limiter calls it.
func (o *Observer) Observe(ctx context.Context, e redislimit.Event) {
	if trace.SpanFromContext(ctx).IsRecording() {
		ctx = o.recordSpan(ctx, &e) // so that exemplars lead to this span
	}
	o.metrics.recordCall(ctx, &e)
	for part := range o.limits.Parts(&e) {
		o.metrics.recordPart(ctx, part)
	}
}

// Watch has a limiter's nodes read at each collection, until it closes.
// [redislimit.New] calls it.
func (o *Observer) Watch(stats func() redislimit.Stats) { o.nodes.Watch(stats) }
