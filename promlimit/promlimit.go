// Package promlimit reports what limiters do as Prometheus metrics.
//
//	redislimit_decisions_total{limit, outcome, degraded}  each limit's answers
//	redislimit_calls_total{op, outcome, degraded}         calls, however many limits each has
//	redislimit_call_duration_seconds{op}                  how long they took
//	redislimit_node_down{node}                            1 while a node's breaker is open
//	redislimit_node_queued_calls{node}                    calls waiting for a batch
//	redislimit_node_batches_total{node}                   batches sent
//	redislimit_node_batched_calls_total{node}             the calls in them
//
// Keys and FairShare members never become labels. The first 256 limit names do;
// later ones share the label "(other)", and names that aren't valid share
// "(invalid)".
package promlimit

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// An Observer keeps the metrics of the limiters that are given it with
// [redislimit.WithObserver]. It may serve several, and adds them up.
type Observer struct {
	limits    outcome.Limits
	decisions *prometheus.CounterVec
	calls     *prometheus.CounterVec
	durations *prometheus.HistogramVec
	nodes     nodeCollector
}

var _ redislimit.StatsObserver = (*Observer)(nil)

// New returns an Observer whose metrics are registered with reg. A registry
// takes one Observer; to keep limiters apart in it, give each its own through
// [prometheus.WrapRegistererWith].
func New(reg prometheus.Registerer) (*Observer, error) {
	if reg == nil {
		return nil, errors.New("promlimit: the registerer is nil; pass a registry or prometheus.DefaultRegisterer")
	}
	o := &Observer{
		decisions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "redislimit_decisions_total",
			Help: "Requests for admission, counted once for each limit that was asked.",
		}, []string{"limit", "outcome", "degraded"}),
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "redislimit_calls_total",
			Help: "Calls to the limiter.",
		}, []string{"op", "outcome", "degraded"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "redislimit_call_duration_seconds",
			Help:    "How long calls to the limiter took. For a wait, that includes the waiting.",
			Buckets: outcome.DurationBuckets(),
		}, []string{"op"}),
	}
	if err := reg.Register(collectors{o.decisions, o.calls, o.durations, &o.nodes}); err != nil {
		return nil, fmt.Errorf("promlimit: registering the metrics: %w", err)
	}
	return o, nil
}

// Observe counts one call. The limiter calls it.
func (o *Observer) Observe(_ context.Context, e redislimit.Event) {
	o.durations.WithLabelValues(e.Op).Observe(e.Elapsed.Seconds())
	o.calls.WithLabelValues(e.Op, string(outcome.OfCall(&e)), strconv.FormatBool(e.Decision.Degraded)).Inc()
	for part := range o.limits.Parts(&e) {
		o.decisions.WithLabelValues(part.Limit, string(part.Outcome), strconv.FormatBool(part.Degraded)).Inc()
	}
}

// Watch has a limiter's nodes read at each scrape, until it closes.
// [redislimit.New] calls it.
func (o *Observer) Watch(stats func() redislimit.Stats) { o.nodes.Watch(stats) }

// collectors register as one, so that a failure leaves none of them behind.
type collectors []prometheus.Collector

func (cs collectors) Describe(ch chan<- *prometheus.Desc) {
	for _, c := range cs {
		c.Describe(ch)
	}
}

func (cs collectors) Collect(ch chan<- prometheus.Metric) {
	for _, c := range cs {
		c.Collect(ch)
	}
}
