package redislimit

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Peek says what a call of cost 1 would get, and writes nothing. Remaining is what is there now.
func (l *Limiter) Peek(ctx context.Context, key string, limit Limit) (d Decision, err error) {
	defer l.observe(ctx, "peek", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var parts [1]part
	if err := l.admit(ctx, &parts[0], key, &limit, 0); err != nil {
		return d, err
	}
	if err := l.decide(ctx, &operation{verb: script.Look, strict: true}, parts[:]); err != nil {
		return d, err
	}
	l.explain(&d, &parts[0], 1)
	d.excuse()
	return d, nil
}

// Reset forgets what a key has used, and lifts its block or penalty. Calls admitted before it can't be
// settled down after it, and permits taken before it are lost.
func (l *Limiter) Reset(ctx context.Context, key string, limit Limit) (err error) {
	defer l.observe(ctx, "reset", l.started(), &Decision{Key: key, Limit: limit}, &err)
	var parts [1]part
	if err := l.admit(ctx, &parts[0], key, &limit, 0); err != nil || limit.isUnlimited() {
		return err
	}
	return l.change(ctx, parts[:], script.Reset)
}

// Block refuses a key for d, on every replica: a ban, or an upstream's Retry-After. Of two blocks, the
// one that ends later stands. [Limiter.Reset] lifts it.
func (l *Limiter) Block(ctx context.Context, key string, limit Limit, d time.Duration) (err error) {
	defer l.observe(ctx, "block", l.started(), &Decision{Key: key, Limit: limit}, &err)
	var parts [1]part
	switch err := l.admit(ctx, &parts[0], key, &limit, 0); {
	case err != nil:
		return err
	case d < 0:
		return invalid("limit %q: the block's duration is %v, want 0 or more", limit.name, d)
	case limit.isUnlimited():
		return invalid("limit %q is Unlimited, which no block stops; block the key under another limit", limit.name)
	case d == 0:
		return nil
	}
	return l.change(ctx, parts[:], script.Block, micros(d))
}

// change runs an operator's verb on the one part's key, and drops what this replica had learnt of it.
func (l *Limiter) change(ctx context.Context, parts []part, verb script.Verb, args ...int64) error {
	parts[0].site = inShared // a suspended limit has state too
	defer l.forget(parts)
	return l.decide(ctx, &operation{verb: verb, args: args, strict: true}, parts)
}

// Scan yields a [Limiter.Peek] of every key that has state under a limit, on every shard, and stops
// after an error. It reads the whole keyspace with SCAN, so it is for operators, and may repeat a key.
// A key of over 128 bytes comes as "sha256:" and its hash.
func (l *Limiter) Scan(ctx context.Context, limit Limit) iter.Seq2[Decision, error] {
	return func(yield func(Decision, error) bool) {
		var template part
		err := l.admit(ctx, &template, "*", &limit, 0)
		if err == nil && !limit.isUnlimited() {
			state := limit.state()
			start, end := script.KeyStart(l.prefix), string(state.AppendSuffix(nil))
			err = l.shared.Scan(ctx, start, end, func(keys []string) bool {
				parts := make([]part, len(keys))
				for i, key := range keys {
					parts[i] = template
					parts[i].tag = strings.TrimSuffix(strings.TrimPrefix(key, start), end)
				}
				return l.peekEach(ctx, parts, yield)
			})
			err = asOutage(ctx, err)
		}
		if err != nil {
			yield(Decision{Limit: limit}, err)
		}
	}
}

func (l *Limiter) peekEach(ctx context.Context, parts []part, yield func(Decision, error) bool) (more bool) {
	for page := range slices.Chunk(parts, batch.MaxQueued/16) {
		l.ask(ctx, &operation{verb: script.Look, singly: true}, page, inShared)
		for i := range page {
			p := &page[i]
			d := Decision{Key: script.Untag(p.tag), Limit: p.limit}
			if p.err == nil {
				l.explain(&d, p, 1)
				d.excuse()
			}
			if !yield(d, p.err) || p.err != nil {
				return false
			}
		}
	}
	return true
}
