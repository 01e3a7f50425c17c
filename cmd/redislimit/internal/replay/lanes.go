package replay

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/policy"
)

const (
	// This doesn't follow the number of cores, so every machine gives one result.
	maxLanes = 8
	// Past this many keys in all, a lane forgets the one called least recently.
	maxKeys = 250_000
)

// lanes decide calls in parallel, since deciding is most of a replay's work.
// Clients share no key unless a limit is global, so each can keep to one lane.
type lanes []*lane

// A lane is a limiter with a clock of its own.
type lane struct {
	limiter *redislimit.Limiter
	now     time.Time
}

func newLanes(rules *policy.Rules) (lanes, error) {
	count := maxLanes
	for _, route := range rules.Routes() {
		if slices.ContainsFunc(route.Uses, func(u policy.Use) bool { return u.Source == policy.SourceGlobal }) {
			count = 1
		}
	}
	var all lanes
	for range count {
		l := &lane{}
		var err error
		l.limiter, err = redislimit.NewInMemory(redislimit.WithMaxKeys(maxKeys/count), redislimit.WithClock(func() time.Time { return l.now }))
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, l)
	}
	return all, nil
}

func (all lanes) close() {
	for _, l := range all {
		l.limiter.Close()
	}
}

// decide fills in the outcomes of calls, which are in the order of their times.
func (all lanes) decide(ctx context.Context, calls []call) error {
	queues := make([][]*call, len(all))
	for i := range calls {
		n := crc32.ChecksumIEEE([]byte(calls[i].client)) % uint32(len(all))
		queues[n] = append(queues[n], &calls[i])
	}
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for n, l := range all {
		wg.Go(func() { errs[n] = l.decide(ctx, queues[n]) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (l *lane) decide(ctx context.Context, calls []*call) error {
	for _, c := range calls {
		if len(c.charges) == 0 {
			continue
		}
		l.now = c.at
		_, d, err := admit.Decide(ctx, l.limiter, c.charges)
		if err != nil {
			return fmt.Errorf("line %d: %w", c.line, err)
		}
		c.refused = !d.Allowed
		parts := d.Parts
		if len(parts) == 0 {
			parts = []redislimit.Decision{d}
		}
		for i := range parts {
			if !parts[i].Allowed || parts[i].Shadowed {
				c.overLimit |= 1 << i
			}
		}
	}
	return nil
}
