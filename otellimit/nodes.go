package otellimit

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// registerNodes has the nodes' statistics read at each collection, so they cost
// a call nothing.
func registerNodes(meter metric.Meter, nodes *outcome.Nodes) error {
	down, downErr := meter.Int64ObservableGauge("redislimit.node.down",
		metric.WithDescription("1 while the breaker keeps calls from this Redis node, else 0."))
	queued, queuedErr := meter.Int64ObservableUpDownCounter("redislimit.node.queued_calls", metric.WithUnit("{call}"),
		metric.WithDescription("Calls waiting to be sent to this Redis node."))
	batches, batchesErr := meter.Int64ObservableCounter("redislimit.node.batches", metric.WithUnit("{batch}"),
		metric.WithDescription("Batches sent to this Redis node."))
	calls, callsErr := meter.Int64ObservableCounter("redislimit.node.batched_calls", metric.WithUnit("{call}"),
		metric.WithDescription("Calls in the batches sent to this Redis node."))
	if err := errors.Join(downErr, queuedErr, batchesErr, callsErr); err != nil {
		return err
	}

	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for label, node := range nodes.Read() {
			var isDown int64
			if node.Down {
				isDown = 1
			}
			attrs := metric.WithAttributes(nodeKey.String(label))
			o.ObserveInt64(down, isDown, attrs)
			o.ObserveInt64(queued, int64(node.Queued), attrs)
			o.ObserveInt64(batches, int64(node.Batches), attrs)
			o.ObserveInt64(calls, int64(node.Calls), attrs)
		}
		return nil
	}, down, queued, batches, calls)
	return err
}
