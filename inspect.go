package redislimit

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Peek says what a call of cost 1 would get, and writes nothing. Remaining is what is there now.
func (l *Limiter) Peek(ctx context.Context, key string, limit Limit) (d Decision, err error) {
	defer l.observe(ctx, "peek", l.started(), &d, &err)
	d.Key, d.Limit = key, limit
	var resultRoom [2]decide.Result
	reqs, err := l.named(ctx, new([2]decide.Request), key, &d.Limit, true)
	results := resultRoom[:len(reqs)]
	if err == nil {
		err = l.decider.Run(ctx, &decide.Call{Operation: decide.Look, Reqs: reqs, Results: results})
	}
	if err != nil {
		return d, err
	}
	found := max(slices.IndexFunc(results, func(r decide.Result) bool { return r.Answer.Report[0] > 0 || !r.Answer.Fits }), 0)
	l.fill(&d, &reqs[found], &results[found], 1)
	return d, nil
}

// named returns the requests that an operator's key stands for. That is two for a hash as Scan gives it,
// since a short key may look just the same.
func (l *Limiter) named(ctx context.Context, room *[2]decide.Request, key string, limit *Limit, wholeKey bool) ([]decide.Request, error) {
	reqs := room[:1]
	if err := l.validateFor(ctx, &reqs[0], key, limit, 1, wholeKey); err != nil {
		return nil, err
	}
	if tag, ok := script.HashedTag(key); ok {
		reqs, room[1] = room[:], room[0]
		reqs[1].Tag = tag
	}
	return reqs, nil
}

// Reset forgets what a key has used, and lifts its block or penalty. Calls admitted before it can't be
// settled down after it, and permits taken before it are lost.
func (l *Limiter) Reset(ctx context.Context, key string, limit Limit) (err error) {
	defer l.observe(ctx, "reset", l.started(), &Decision{Key: key, Limit: limit}, &err)
	reqs, err := l.named(ctx, new([2]decide.Request), key, &limit, true)
	if err != nil || limit.def.Unlimited {
		return err
	}
	return l.change(ctx, script.Reset, reqs)
}

// Block refuses a key for d, on every replica: a ban, or an upstream's Retry-After. Of two blocks, the
// one that ends later stands. [Limiter.Unblock] and [Limiter.Reset] lift it.
func (l *Limiter) Block(ctx context.Context, key string, limit Limit, d time.Duration) (err error) {
	defer l.observe(ctx, "block", l.started(), &Decision{Key: key, Limit: limit}, &err)
	reqs, err := l.named(ctx, new([2]decide.Request), key, &limit, false)
	switch {
	case err != nil:
		return err
	case d < 0:
		return invalid("limit %q: the block's duration is %v, want 0 or more", limit.def.Name, d)
	case limit.def.Unlimited:
		return invalid("limit %q is Unlimited, which no block stops; block the key under another limit", limit.def.Name)
	case d == 0:
		return nil
	}
	return l.change(ctx, script.Block, reqs, script.Micros(d))
}

// Unblock lifts a key's block or penalty, and keeps what it has used. A ban belongs to the limit, and stays.
func (l *Limiter) Unblock(ctx context.Context, key string, limit Limit) (err error) {
	defer l.observe(ctx, "unblock", l.started(), &Decision{Key: key, Limit: limit}, &err)
	reqs, err := l.named(ctx, new([2]decide.Request), key, &limit, false)
	if err != nil || limit.def.Unlimited {
		return err
	}
	return l.change(ctx, script.Unblock, reqs)
}

func (l *Limiter) change(ctx context.Context, verb script.Verb, reqs []decide.Request, args ...int64) error {
	for i := range reqs {
		reqs[i].Site, reqs[i].Args = decide.InShared, args // a suspended limit has state too
	}
	return l.decider.Run(ctx, decide.Operation{Verb: verb, Fallback: decide.NoFallback}.On(reqs...))
}

// Scan yields a [Limiter.Peek] of every key that has state under a limit, on every shard, and stops
// after an error. It reads the whole keyspace with SCAN, so it is for operators, and may repeat a key.
// A key of over 128 bytes comes as "sha256:" and its hash, which Peek, Reset, Block and Unblock accept.
func (l *Limiter) Scan(ctx context.Context, limit Limit) iter.Seq2[Decision, error] {
	return func(yield func(Decision, error) bool) {
		checked := limit // an override of the stand-in key must not apply
		err := l.validateFor(ctx, new(decide.Request), "*", &checked, 1, true)
		if err == nil && !limit.def.Unlimited {
			state := limit.def.State()
			start, end := script.KeyStart(l.prefix), string(state.AppendSuffix(nil))
			err = decide.AsOutage(ctx, l.decider.Shared.Scan(ctx, start, end, func(keys []string) bool {
				for page := range slices.Chunk(keys, batch.MaxQueued/16) {
					for i, key := range page {
						page[i] = strings.TrimSuffix(strings.TrimPrefix(key, start), end)
					}
					if !l.peekEach(ctx, page, limit, yield) {
						return false
					}
				}
				return true
			}))
		}
		if err != nil {
			yield(Decision{Limit: limit}, err)
		}
	}
}

func (l *Limiter) peekEach(ctx context.Context, tags []string, limit Limit, yield func(Decision, error) bool) (more bool) {
	decisions, reqs, results := make([]Decision, len(tags)), make([]decide.Request, len(tags)), make([]decide.Result, len(tags))
	for i, tag := range tags {
		d := &decisions[i]
		d.Key, d.Limit = script.Untag(tag), limit
		if err := l.validateFor(ctx, &reqs[i], d.Key, &d.Limit, 1, true); err != nil {
			yield(*d, err)
			return false
		}
		reqs[i].Tag = tag
	}
	_ = l.decider.Run(ctx, &decide.Call{Operation: decide.Look, Reqs: reqs, Results: results}) // each result has its error
	for i, d := range decisions {
		err := results[i].Err
		if err == nil {
			l.fill(&d, &reqs[i], &results[i], 1)
		}
		if !yield(d, err) || err != nil {
			return false
		}
	}
	return true
}
