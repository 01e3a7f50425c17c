package otellimit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/observertest"
	"github.com/redislimit/redislimit/otellimit"
)

func newObserver(t testing.TB, opts ...otellimit.Option) *otellimit.Observer {
	o, err := otellimit.New(opts...)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func exportingTo(t testing.TB, reg *prometheus.Registry) *sdkmetric.MeterProvider {
	exporter, err := otelprom.New(otelprom.WithRegisterer(reg), otelprom.WithoutScopeInfo())
	if err != nil {
		t.Fatal(err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
}

func TestObserver(t *testing.T) {
	observertest.Run(t, func(t testing.TB, reg *prometheus.Registry) redislimit.StatsObserver {
		return newObserver(t, otellimit.WithMeterProvider(exportingTo(t, reg)))
	})
}

func TestSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		o := newObserver(t, otellimit.WithTracerProvider(tracers))
		l, err := redislimit.NewInMemory(redislimit.WithObserver(o))
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		user, wide := redislimit.TokenBucket("user", 1, time.Second, 1), redislimit.Unlimited("wide")
		ctx, parent := tracers.Tracer("test").Start(t.Context(), "request")
		start := time.Now()

		// The spans below show what each call did. The first is in no trace.
		_, _ = l.Allow(t.Context(), "secret", user)
		_, _ = l.Wait(ctx, "secret", user)
		_, _ = l.AllowAll(ctx, redislimit.Request{Key: "secret", Limit: wide}, redislimit.Request{Key: "secret", Limit: user})
		_ = l.Reset(ctx, "secret", user)
		o.Observe(ctx, redislimit.Event{
			Op: "allow", Decision: redislimit.Decision{Key: "secret", Limit: user},
			Err: fmt.Errorf("%w: NOPERM on rl:{secret}", redislimit.ErrUnavailable),
		})

		var got strings.Builder
		for _, span := range recorder.Ended() {
			if !span.Parent().Equal(parent.SpanContext()) {
				t.Errorf("%s is not the request's child", span.Name())
			}
			fmt.Fprintf(&got, "%s %v-%v%s\n", span.Name(), span.StartTime().Sub(start), span.EndTime().Sub(start), describe(span.Attributes()))
			for _, event := range span.Events() {
				fmt.Fprintf(&got, "  %s%s\n", event.Name, describe(event.Attributes))
			}
			if span.Status().Code == codes.Error {
				fmt.Fprintf(&got, "  failed: %s\n", span.Status().Description)
			}
		}
		const want = `redislimit.wait 0s-1s limit=user outcome=allowed degraded=false cost=1 remaining=0 retry_after=0
redislimit.allow_all 1s-1s limit=user outcome=refused degraded=false cost=0 remaining=0 retry_after=1
  redislimit.decision limit=wide outcome=held_back degraded=false
  redislimit.decision limit=user outcome=refused degraded=false
redislimit.reset 1s-1s limit=user outcome=ok degraded=false
redislimit.allow 1s-1s limit=user outcome=unavailable degraded=false error.type=unavailable
  failed: unavailable
`
		if got.String() != want {
			t.Errorf("got:\n%swant:\n%s", &got, want)
		}
	})
}

func describe(attrs []attribute.KeyValue) (text string) {
	for _, attr := range attrs {
		text += fmt.Sprintf(" %s=%v", strings.TrimPrefix(string(attr.Key), "redislimit."), attr.Value.AsInterface())
	}
	return text
}

func TestGlobalProvidersAreTheDefault(t *testing.T) {
	reg, recorder := prometheus.NewRegistry(), tracetest.NewSpanRecorder()
	otel.SetMeterProvider(exportingTo(t, reg))
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))

	ctx, _ := otel.Tracer("test").Start(t.Context(), "request")
	newObserver(t, nil, otellimit.WithMeterProvider(nil)).Observe(ctx, redislimit.Event{Op: "allow"})
	families, err := reg.Gather()
	if err != nil || !strings.Contains(fmt.Sprint(families), "redislimit_calls_total") || len(recorder.Ended()) != 1 {
		t.Errorf("got %d spans and the metrics %v, %v", len(recorder.Ended()), families, err)
	}
}

func BenchmarkObserve(b *testing.B) {
	tracers := sdktrace.NewTracerProvider()
	o := newObserver(b, otellimit.WithMeterProvider(exportingTo(b, prometheus.NewRegistry())), otellimit.WithTracerProvider(tracers))
	traced, _ := tracers.Tracer("test").Start(context.Background(), "request")
	b.Run("metrics", func(b *testing.B) { observertest.Benchmark(b.Context(), b, o) })
	b.Run("metrics_and_span", func(b *testing.B) { observertest.Benchmark(traced, b, o) })
}
