package promlimit_test

import (
	"errors"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/observertest"
	"github.com/redislimit/redislimit/promlimit"
)

func newObserver(t testing.TB, reg *prometheus.Registry) redislimit.StatsObserver {
	o, err := promlimit.New(reg)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestObserver(t *testing.T) { observertest.Run(t, newObserver) }

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	reg := prometheus.NewRegistry()
	o := newObserver(t, reg)
	o.Observe(t.Context(), redislimit.Event{Op: "allow"})
	o.Watch(func() redislimit.Stats { return redislimit.Stats{Nodes: []redislimit.NodeStats{{Addr: "a"}}} })
	if problems, err := testutil.GatherAndLint(reg); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestRegistration(t *testing.T) {
	if _, err := promlimit.New(nil); err == nil {
		t.Error("a nil registerer was accepted")
	}

	reg := prometheus.NewRegistry()
	newObserver(t, reg)
	if _, err := promlimit.New(reg); !errors.As(err, &prometheus.AlreadyRegisteredError{}) {
		t.Errorf("a second observer: %v", err)
	}

	reg = prometheus.NewRegistry()
	for _, name := range []string{"inbound", "outbound"} {
		if _, err := promlimit.New(prometheus.WrapRegistererWith(prometheus.Labels{"limiter": name}, reg)); err != nil {
			t.Errorf("an observer with a label of its own: %v", err)
		}
	}
}

func BenchmarkObserve(b *testing.B) {
	observertest.Benchmark(b.Context(), b, newObserver(b, prometheus.NewRegistry()))
}
