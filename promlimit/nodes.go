package promlimit

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

var (
	nodeDown    = nodeDesc("redislimit_node_down", "1 while the breaker keeps calls from this Redis node, else 0.")
	nodeQueued  = nodeDesc("redislimit_node_queued_calls", "Calls waiting to be sent to this Redis node.")
	nodeBatches = nodeDesc("redislimit_node_batches_total", "Batches sent to this Redis node.")
	nodeCalls   = nodeDesc("redislimit_node_batched_calls_total", "Calls in the batches sent to this Redis node.")
)

func nodeDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"node"}, nil)
}

// A nodeCollector reads the limiters' statistics when it is scraped, so they
// cost a call nothing.
type nodeCollector struct{ outcome.Nodes }

func (*nodeCollector) Describe(ch chan<- *prometheus.Desc) {
	ch <- nodeDown
	ch <- nodeQueued
	ch <- nodeBatches
	ch <- nodeCalls
}

func (c *nodeCollector) Collect(ch chan<- prometheus.Metric) {
	for label, node := range c.Read() {
		var down float64
		if node.Down {
			down = 1
		}
		ch <- prometheus.MustNewConstMetric(nodeDown, prometheus.GaugeValue, down, label)
		ch <- prometheus.MustNewConstMetric(nodeQueued, prometheus.GaugeValue, float64(node.Queued), label)
		ch <- prometheus.MustNewConstMetric(nodeBatches, prometheus.CounterValue, float64(node.Batches), label)
		ch <- prometheus.MustNewConstMetric(nodeCalls, prometheus.CounterValue, float64(node.Calls), label)
	}
}
