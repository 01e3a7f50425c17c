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
	title: "The worst scripts",
	note: "One sliding log grows to its n in entries. A call in its middle is settled, then many that lie almost as deep " +
		"as a refund reaches, and then all but the last expire at once.",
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
	const depth = 4500
	var middle redislimit.Decision
	deep := make([]redislimit.Decision, min(mainCallers, m.n/4))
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
				if place := i - max(entries-depth, entries/2+1); place >= 0 && place < int64(len(deep)) {
					deep[place] = d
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
	allowLeaving := func(least, most int64) error {
		d, err := limiter.Allow(ctx, key, limit)
		if err == nil && (d.Remaining < least || d.Remaining > most) {
			return fmt.Errorf("%d remain, not %d to %d: the machine's speed changed too much", d.Remaining, least, most)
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
		{"deep Settles at once", func() error {
			return crowd(ctx, len(deep), func(ctx context.Context, id int) error { return limiter.Settle(ctx, &deep[id], 0) })
		}},
		{"a call on the full log", func() error {
			return errors.Join(sleep(ctx, time.Second), allowLeaving(0, int64(len(deep))+1))
		}},
		{"mass expiry", func() error {
			return errors.Join(sleep(ctx, time.Until(grown.Add(m.per))), allowLeaving(m.n-2, m.n-2))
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
