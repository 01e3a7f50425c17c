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
	"github.com/redislimit/redislimit/policy"
)

const (
	// This doesn't follow the number of cores, so every machine gives one result.
	maxPartitions = 8
	// Past this many keys in all, a partition forgets the one called least recently.
	maxKeys = 250_000
)

// partitions decide calls in parallel, since deciding is most of a replay's work.
// If every limit counts by address, clients share no state and each can keep to
// one partition. Otherwise there is only one.
type partitions []*partition

// A partition is a limiter with a clock of its own.
type partition struct {
	limiter *redislimit.Limiter
	now     time.Time
}

func newPartitions(rules *policy.Rules) (partitions, error) {
	count := maxPartitions
	for _, route := range rules.Routes() {
		if slices.ContainsFunc(route.Uses, isSharedByAddresses) {
			count = 1
		}
	}
	var all partitions
	for range count {
		p := &partition{}
		var err error
		p.limiter, err = redislimit.NewInMemory(redislimit.WithMaxKeys(maxKeys/count), redislimit.WithClock(func() time.Time { return p.now }))
		if err != nil {
			all.close()
			return nil, err
		}
		all = append(all, p)
	}
	return all, nil
}

func isSharedByAddresses(use policy.Use) bool {
	return use.Source != policy.SourceIP || use.Limit.Algorithm() == redislimit.AlgorithmFairShare
}

func (all partitions) close() {
	for _, p := range all {
		p.limiter.Close()
	}
}

// decide fills in the outcomes of calls, which are in the order of their times.
func (all partitions) decide(ctx context.Context, calls []*call) error {
	queues := make([][]*call, len(all))
	for _, c := range calls {
		if len(c.charges) > 0 {
			n := crc32.ChecksumIEEE([]byte(c.charges[0].Key)) % uint32(len(all))
			queues[n] = append(queues[n], c)
		}
	}
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for n, p := range all {
		wg.Go(func() {
			for _, c := range queues[n] {
				if err := p.decide(ctx, c); err != nil {
					errs[n] = fmt.Errorf("line %d: %w", c.line, err)
					return
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (p *partition) decide(ctx context.Context, c *call) error {
	p.now = c.at
	if len(c.charges) == 1 {
		d, err := p.limiter.AllowN(ctx, c.charges[0].Key, c.charges[0].Limit, c.charges[0].Cost)
		return c.record(err, d)
	}
	d, err := p.limiter.AllowAll(ctx, c.charges...)
	return c.record(err, d.Parts...)
}

// record takes the decision of each of the call's charges.
func (c *call) record(err error, parts ...redislimit.Decision) error {
	if errors.Is(err, redislimit.ErrTooLarge) { // A log can hold a cost that never fits.
		c.refused = true
		for i := range c.charges {
			if c.charges[i].Cost > c.charges[i].Limit.Max() {
				c.overLimit |= 1 << i
			}
		}
		return nil
	}
	for i := range parts {
		c.refused = c.refused || !parts[i].Allowed
		if !parts[i].Allowed || parts[i].Shadowed {
			c.overLimit |= 1 << i
		}
	}
	return err
}
