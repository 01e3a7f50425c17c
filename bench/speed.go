package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

var speed = &table{
	title: "Speed",
	note: "Each caller calls again as soon as it is answered. The ratio is our rate to the best other in the cell. " +
		"A peer runs on the go-redis setting that won a short trial, and for one round as shipped. " +
		"CPU and allocations are for each decision; Go's include the callers and any link or server in the process.",
	head: row{
		"Cell", "Limiter", "Decisions/s", "Ratio", "Target", "p50", "p99",
		"Redis CPU", "Go CPU", "Bytes/key", "Allocs", "Admitted",
	},
	measure: (*match).speed,
}

var paced = &table{
	title: "Latency on a fixed schedule",
	note: "Calls arrive at half the peer's top rate, and each is timed from when it was due. " +
		"The ratio is our p99 to the peer's, on the setting with the lowest.",
	head:    row{"Cell", "Limiter", "Decisions/s", "p50", "p99", "Ratio", "Target", "Redis CPU", "Go CPU"},
	measure: (*match).paced,
}

var manyReplicas = &table{
	title: "Many replicas",
	note: "Each limiter has a client of its own, and few callers. Redis's CPU is what such a fleet runs out of, so the ratio " +
		"is of decisions for each second of it. The peer runs as shipped, and on the setting that costs Redis least.",
	head:    row{"Cell", "Limiter", "Decisions/s of Redis CPU", "Ratio", "Target", "Decisions/s", "p99"},
	measure: (*match).manyReplicas,
}

// contest measures ours beside the rival with the best score, and then the peer as shipped, unless that
// was the best. Ours comes first.
func (m *match) contest(ctx context.Context, s score) ([]*contender, []result, error) {
	ours, rivals, err := m.enter(ctx, m.tunings...)
	if err != nil {
		return nil, nil, err
	}
	contenders := []*contender{ours}
	if len(rivals) > 0 {
		winner, _, err := m.trial(ctx, rivals, 0, s)
		if err != nil {
			return nil, nil, err
		}
		contenders = append(contenders, winner)
	}
	results, err := m.interleave(ctx, contenders, m.rounds, 0)
	if err != nil || len(rivals) == 0 || slices.Contains(contenders, rivals[0]) {
		return contenders, results, err
	}
	shipped, err := m.interleave(ctx, rivals[:1], 1, 0)
	return append(contenders, rivals[0]), append(results, shipped...), err
}

func (m *match) manyReplicas(ctx context.Context) ([]row, error) {
	redisCost := func(r result) float64 { return r[redisCPU] }
	contenders, results, err := m.contest(ctx, redisCost)
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, r := range results {
		name, ratio, target := m.verdict(i, best(results[1:], redisCost)[redisCPU]/results[0][redisCPU])
		rows = append(rows, row{
			name, contenders[i].name, whole(float64(time.Second) / r[redisCPU]), ratio, target, whole(r[rate]), duration(r[p99]),
		})
	}
	return rows, nil
}

func (m *match) speed(ctx context.Context) ([]row, error) {
	contenders, results, err := m.contest(ctx, slowness)
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, r := range results {
		name, ratio, target := m.verdict(i, results[0][rate]/best(results[1:], slowness)[rate])
		rows = append(rows, row{
			name, contenders[i].name, whole(r[rate]), ratio, target, duration(r[p50]), duration(r[p99]),
			duration(r[redisCPU]), duration(r[goCPU]), whole(r[keyBytes]), fmt.Sprintf("%.1f", r[allocs]), percent(r[admitted]),
		})
	}
	return rows, nil
}

func (m *match) paced(ctx context.Context) ([]row, error) {
	if m.alone {
		return nil, fmt.Errorf("%w with -alone: the peer sets the pace", errSkipped)
	}
	ours, rivals, err := m.enter(ctx, m.tunings...)
	if err != nil {
		return nil, err
	}
	_, top, err := m.trial(ctx, rivals, 0, slowness)
	if err != nil {
		return nil, err
	}
	pace := top[rate] / 2
	steadiest, _, err := m.trial(ctx, rivals, pace, func(r result) float64 { return r[p99] })
	if err != nil {
		return nil, err
	}
	contenders := []*contender{ours, steadiest}
	results, err := m.interleave(ctx, contenders, m.rounds, pace)
	if err != nil {
		return nil, err
	}
	var rows []row
	for i, r := range results {
		name, ratio, target := m.verdict(i, results[0][p99]/results[1][p99])
		rows = append(rows, row{
			name, contenders[i].name, whole(r[rate]), duration(r[p50]), duration(r[p99]), ratio, target,
			duration(r[redisCPU]), duration(r[goCPU]),
		})
	}
	return rows, nil
}

// A score is lower for the better result.
type score func(result) float64

func slowness(r result) float64 { return -r[rate] }

func (s score) compare(a, b result) int { return cmp.Compare(s(a), s(b)) }

// best returns the result with the lowest score. Of none, its rate and CPU are NaN.
func best(results []result, s score) result {
	if len(results) == 0 {
		return result{rate: math.NaN(), redisCPU: math.NaN()}
	}
	return slices.MinFunc(results, s.compare)
}

// trial finds the best candidate in short heats, each of which drops the worse
// half. A candidate keeps its best heat, so that one stall doesn't put it out.
func (m *match) trial(ctx context.Context, candidates []*contender, pace float64, s score) (*contender, result, error) {
	left := slices.Clone(candidates)
	records := map[*contender]result{}
	for ; len(left) > 1; left = left[:(len(left)+1)/2] {
		for _, c := range left {
			r, err := m.round(ctx, c, m.roundTime/5, pace)
			if err != nil {
				return nil, r, err
			}
			if record, ok := records[c]; !ok || s(r) < s(record) {
				records[c] = r
			}
		}
		slices.SortFunc(left, func(a, b *contender) int { return s.compare(records[a], records[b]) })
	}
	return left[0], records[left[0]], nil
}
