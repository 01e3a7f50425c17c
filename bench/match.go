package main

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

const ourName = "**redislimit**"

// A match is a cell being measured. It owns what the cell opens.
type match struct {
	*bench
	cell
	site *site

	mu       sync.Mutex // callers open connections too
	cleanups []func() error
}

func (m *match) atEnd(f func() error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cleanups = append(m.cleanups, f)
}

func (m *match) close() (err error) {
	for _, f := range slices.Backward(m.cleanups) {
		err = errors.Join(err, f())
	}
	return err
}

func (m *match) dial(poolSize int) redis.UniversalClient {
	client := m.site.dial(poolSize)
	m.atEnd(client.Close)
	return client
}

func (m *match) newKeyspace(size int) keyspace {
	keys := newKeyspace(size)
	// An interrupted run removes its keys too.
	m.atEnd(func() error { return m.site.remove(context.Background(), keys) })
	return keys
}

// enter returns ours, and what it is compared with: another load of our own,
// or the peer on each of the tunings, or nothing.
func (m *match) enter(ctx context.Context, tunings ...tuning) (ours *contender, rivals []*contender, err error) {
	if ours, err = m.ours(ctx, ourName, m.load); err != nil {
		return nil, nil, err
	}
	if m.versus != nil {
		baseline, err := m.ours(ctx, "redislimit, baseline", m.versus.withDefaults())
		return ours, []*contender{baseline}, err
	}
	if p := m.peer(); p != nil && !m.alone {
		rivals, err = m.peers(ctx, p, m.load, tunings...)
	}
	return ours, rivals, err
}
