package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
)

var scripts = &table{
	title: "Time in one script",
	note: "How long one script holds Redis, from INFO commandstats and SLOWLOG. " +
		"This is time on the clock, so the longest includes any wait for a processor.",
	head:    scriptHead,
	measure: (*match).scripts,
}

var loneScript = &table{
	title:   "A lone call's time in its script",
	note:    "From INFO commandstats, with one caller. The ratio is our time to that of one redis_rate call.",
	head:    row{"Cell", "Limiter", "In its script", "Ratio", "Target", "Redis CPU"},
	measure: (*match).loneScript,
}

func (m *match) loneScript(ctx context.Context) ([]row, error) {
	ours, err := m.ours(ctx, ourName, m.load)
	if err != nil {
		return nil, err
	}
	oneCall := load{callers: m.callers, keys: m.keys}.withDefaults()
	rivals, err := m.peers(ctx, oneCall.peer(), oneCall, asShipped)
	if err != nil {
		return nil, err
	}
	contenders := append([]*contender{ours}, rivals...)
	results, err := m.interleave(ctx, contenders, m.rounds, 0)
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, r := range results {
		name, ratio, target := m.verdict(i, results[0][inScript]/results[1][inScript])
		rows = append(rows, row{name, contenders[i].name, duration(r[inScript]), ratio, target, duration(r[redisCPU])})
	}
	return rows, nil
}

var scriptHead = row{"Cell", "Scripts", "Mean", "p99", "Longest", "Target"}

func (m *match) scripts(ctx context.Context) ([]row, error) {
	ours, err := m.ours(ctx, "redislimit", m.load)
	if err != nil {
		return nil, err
	}
	r, err := m.timeScripts(ctx, m.name, func() error {
		_, err := ours.drive(ctx, time.Duration(m.rounds)*m.roundTime, 0)
		return err
	})
	return []row{r}, err
}

// timeScripts reports on the scripts that work makes Redis run.
func (m *match) timeScripts(ctx context.Context, name string, work func() error) (row, error) {
	if m.servers.borrowed {
		return nil, fmt.Errorf("%w with -redis: it would change the server's SLOWLOG settings", errSkipped)
	}
	// A lower threshold would log the commands inside each script, and slow it.
	const threshold, usualThreshold, logLength = "100", "10000", 1_000_000
	node := m.site.nodes[0]
	defer node.ConfigSet(ctx, "slowlog-log-slower-than", usualThreshold)
	if err := errors.Join(
		node.ConfigSet(ctx, "slowlog-log-slower-than", threshold).Err(),
		node.ConfigSet(ctx, "slowlog-max-len", fmt.Sprint(logLength)).Err(),
		node.SlowLogReset(ctx).Err(),
		node.ConfigResetStat(ctx).Err(),
	); err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}

	count, spent, err := m.site.scripts(ctx)
	slow := node.SlowLogGet(ctx, logLength)
	if err := errors.Join(err, slow.Err()); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, errors.New("no script ran")
	}
	var times []float64
	for _, entry := range slow.Val() {
		if strings.HasPrefix(strings.ToLower(entry.Args[0]), "eval") {
			times = append(times, float64(entry.Duration))
		}
	}
	times = append(times, make([]float64, max(count-len(times), 0))...) // too quick for the log
	logged := func(q float64) string {
		if t := quantile(times, q); t > 0 {
			return duration(t)
		}
		return "< " + threshold + " µs"
	}
	mean := float64(spent) / float64(count)
	return row{name, whole(float64(count)), duration(mean), logged(0.99), logged(math.Nextafter(1, 0)), m.target}, nil
}
