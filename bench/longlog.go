package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit"
)

var longLog = &table{
	title:   "The worst scripts",
	note:    "One sliding log grows to its n in entries. A call in its middle is settled, and then all but the last expire at once.",
	head:    scriptHead,
	measure: (*match).longLog,
}

func (m *match) longLog(ctx context.Context) ([]row, error) {
	// Calls in one batch share an entry, so each caller has a limiter of its own.
	limiters := make([]*redislimit.Limiter, 16)
	for i := range limiters {
		var err error
		if limiters[i], err = m.newLimiter(m.load); err != nil {
			return nil, err
		}
	}
	key := m.newKeyspace(1).turn(0, 0, 0).key
	var middle redislimit.Decision
	grow := func(limit redislimit.Limit, entries int64) error {
		var taken atomic.Int64
		return crowd(ctx, len(limiters), func(ctx context.Context, id int) error {
			for i := taken.Add(1); i <= entries; i = taken.Add(1) {
				d, err := limiters[id].Allow(ctx, key, limit)
				if err != nil {
					return err
				}
				if i == entries/2 {
					middle = d
				}
			}
			return nil
		})
	}

	// The window must outlast the growing, but then has to be waited out.
	const trialShare = 20
	start := time.Now()
	if err := grow(m.limit("trial", m.n), m.n/trialShare); err != nil {
		return nil, err
	}
	m.per = time.Since(start)*trialShare*3/2 + 2*time.Second
	limit, limiter := m.limit("api", m.n), limiters[0]
	var grown time.Time
	allowLeaving := func(remaining int64) error {
		d, err := limiter.Allow(ctx, key, limit)
		if err == nil && d.Remaining != remaining {
			return fmt.Errorf("%d remain, not %d: the machine's speed changed too much", d.Remaining, remaining)
		}
		return err
	}

	var rows []row
	for _, step := range []struct {
		name string
		work func() error
	}{
		{"growing", func() error {
			defer func() { grown = time.Now() }()
			return grow(limit, m.n-1)
		}},
		{"Settle in the middle", func() error { return limiter.Settle(ctx, &middle, 0) }},
		{"a call on the full log", func() error {
			return errors.Join(sleep(ctx, time.Second), allowLeaving(1))
		}},
		{"mass expiry", func() error {
			return errors.Join(sleep(ctx, time.Until(grown.Add(m.per))), allowLeaving(m.n-2))
		}},
	} {
		r, err := m.timeScripts(ctx, m.name+": "+step.name, step.work)
		if err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	return rows, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
