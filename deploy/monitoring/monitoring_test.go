// Package monitoring_test checks the alert rules and the dashboard with
// promtool and a real Prometheus.
package monitoring_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/model"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/promlimit"
)

// patience bounds the whole test against Prometheus, and so its traffic.
const patience = 2 * time.Minute

func TestAlertRules(t *testing.T) {
	promtool := redistest.Require(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		if out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

// TestAgainstPrometheus has every kind of trouble at once, so that a query with
// a wrong name or label is the only kind that finds nothing.
func TestAgainstPrometheus(t *testing.T) {
	program := redistest.Require(t, "prometheus")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	server := startPrometheus(t, program, startTroubledService(ctx, t))

	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	must(t, json.Unmarshal(readFile(t, "dashboard.json"), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	expand := strings.NewReplacer("$job", "api", "$limit", ".+", "$__rate_interval", "1m").Replace

	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expr := expand(target.Expr)
			if !strings.Contains(expr, "queued") { // A queue is almost always empty.
				expr = "(" + expr + ") > 0"
			}
			sample := awaitSample(ctx, t, server, expr)
			for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
				if sample.Metric[model.LabelName(label[1])] == "" {
					t.Errorf("%s: the legend's %s is not in %v", panel.Title, label[0], sample.Metric)
				}
			}
		}
	}

	// label_values is Grafana's own. Its stand-in finds the series that have the label.
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			awaitSample(ctx, t, server, labelValues.ReplaceAllString(expand(variable.Query), `count by ($2) ($1) unless on ($2) vector(1)`))
		}
	}

	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(readFile(t, "alerts.yml"), -1) {
		awaitSample(ctx, t, server, fmt.Sprintf(`ALERTS{alertname=%q, job="api"}`, alert[1]))
	}
}

// startTroubledService makes calls until ctx ends, and returns the address of
// its metrics. One of its two Redis nodes is slow, and the other is down.
func startTroubledService(ctx context.Context, t *testing.T) string {
	reg := prometheus.NewRegistry()
	observer, err := promlimit.New(reg)
	must(t, err)
	newLimiter := func(addr string, timeout time.Duration) *redislimit.Limiter {
		rdb := redis.NewClient(&redis.Options{Addr: addr})
		l, err := redislimit.New(rdb, redislimit.WithObserver(observer), redislimit.WithTimeout(timeout), redislimit.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		t.Cleanup(func() { l.Close(); rdb.Close() })
		return l
	}
	slowLink, deadLink := redistest.StartLink(t, miniredis.RunT(t).Addr()), redistest.StartLink(t, miniredis.RunT(t).Addr())
	slowLink.Delay(100 * time.Millisecond)
	deadLink.Silence()
	slow, dead := newLimiter(slowLink.Addr, 10*time.Second), newLimiter(deadLink.Addr, 20*time.Millisecond)

	tight, roomy := redislimit.SlidingLog("tight", 1, time.Hour), redislimit.TokenBucket("roomy", 1000, time.Second, 1000)
	var callers sync.WaitGroup
	t.Cleanup(callers.Wait)
	for range 10 {
		callers.Go(func() {
			for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
				// The metrics show what each call did.
				_, _ = slow.AllowAll(ctx, redislimit.Request{Key: "k", Limit: tight})
				_, _ = slow.Allow(ctx, "k", redislimit.SlidingLog("trial", 1, time.Hour).Shadow())
				_, _ = slow.Wait(ctx, "k", roomy)
				_, _ = dead.Allow(ctx, "k", roomy)
				for range 20 {
					_, _ = dead.Allow(ctx, "k", tight.OnFailure(redislimit.FailLocal(1)))
				}
				// Filling a real queue would take more than 10,000 callers.
				observer.Observe(ctx, redislimit.Event{Op: "allow", Decision: redislimit.Decision{Limit: roomy}, Err: redislimit.ErrOverloaded})
			}
		})
	}

	metrics := httptest.NewServer(promhttp.HandlerFor(reg, promhttp.HandlerOpts{}))
	t.Cleanup(metrics.Close)
	return metrics.Listener.Addr().String()
}

// startPrometheus starts a server that scrapes target, and returns its address.
func startPrometheus(t *testing.T, program, target string) string {
	rules, err := filepath.Abs("alerts.yml")
	must(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs: [{job_name: api, static_configs: [{targets: [%q]}]}]
`, rules, target), 0o600))

	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	addr := free.Addr().String()
	must(t, free.Close())

	cmd := exec.CommandContext(t.Context(), program, "--config.file="+config, "--storage.tsdb.path="+dir, "--web.listen-address="+addr, "--log.level=warn")
	cmd.Stderr = t.Output()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	return addr
}

// awaitSample repeats a query until it has a result.
func awaitSample(ctx context.Context, t *testing.T, server, expr string) *model.Sample {
	t.Helper()
	for {
		samples, status, err := query(ctx, server, expr)
		if len(samples) > 0 {
			return samples[0]
		}
		if status == http.StatusBadRequest || ctx.Err() != nil {
			t.Fatalf("no result for %s: status %d, %v", expr, status, err)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func query(ctx context.Context, server, expr string) (samples model.Vector, status int, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+server+"/api/v1/query?query="+url.QueryEscape(expr), nil)
	if err != nil {
		return nil, 0, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	var reply struct{ Data struct{ Result model.Vector } }
	err = json.NewDecoder(resp.Body).Decode(&reply)
	return reply.Data.Result, resp.StatusCode, err
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	must(t, err)
	return data
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
