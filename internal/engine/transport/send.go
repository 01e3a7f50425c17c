package transport

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const secondsBetweenKeyErrorLogs = 60

// A trip is the memory that one Send works in.
type trip struct {
	plan     *script.Plan
	commands []*command
	pending  []*command
}

// bounded returns a client whose reads end by the timeout, where go-redis can make one. Otherwise a
// silent server would hold the pool's connections for as long as the user's options allow.
func (r *Redis) bounded() redis.UniversalClient {
	if client, ok := r.client.(*redis.Client); ok {
		return client.WithTimeout(r.config.Timeout)
	}
	return r.client
}

// Send implements [batch.Sender].
func (r *Redis) Send(ctx context.Context, ops []*script.Op) error {
	client := r.bounded()
	if err := r.topology.learn(ctx, client); err != nil {
		_, err = classify(err, false)
		for _, op := range ops {
			op.Err, op.Unsent = err, true
		}
		return err
	}

	t := r.trips.Get().(*trip)
	defer r.trips.Put(t)
	commands := r.plan(t, ops)
	process(ctx, client, commands, false)
	t.pending = t.pending[:0]
	for _, c := range commands {
		if err := c.cmd.Err(); err != nil && isNoScript(err) {
			t.pending = append(t.pending, c)
		}
	}
	process(ctx, client, t.pending, true)

	var tripErr error
	answered := len(commands) == 0
	for _, c := range commands {
		if err := r.conclude(c); err != nil {
			tripErr = err
		} else {
			answered = true
		}
	}
	if answered {
		return nil
	}
	return tripErr
}

func (r *Redis) plan(t *trip, ops []*script.Op) []*command {
	t.plan.Reset()
	for _, op := range ops {
		if place, together := r.placeOf(op); together {
			t.plan.Add(op, place)
		} else {
			op.Err, op.Unsent = script.ErrApart, true
		}
	}
	calls := t.plan.Calls()
	for i := range calls {
		if i == len(t.commands) {
			t.commands = append(t.commands, new(command))
		}
		t.commands[i].call = &calls[i]
	}
	return t.commands[:len(calls)]
}

// process sends the commands in one round trip. Each holds its own error afterwards.
func process(ctx context.Context, client redis.UniversalClient, commands []*command, load bool) {
	var err error
	switch len(commands) {
	case 0:
	case 1:
		err = client.Process(ctx, commands[0].prepare(ctx, load))
	default:
		pipe := client.Pipeline()
		for _, c := range commands {
			_ = pipe.Process(ctx, c.prepare(ctx, load)) // only queues
		}
		_, err = pipe.Exec(ctx)
	}
	for _, c := range commands {
		// A hook can fail a pipeline without marking its commands.
		if err != nil && c.cmd.Err() == nil && !c.input.written {
			c.cmd.SetErr(err)
		}
	}
}

// conclude gives a command's operations their answers or their error. It returns an error that counts
// against the node.
func (r *Redis) conclude(c *command) error {
	err := c.cmd.Err()
	if c.cmd.Val() != nil {
		err = nil // go-redis stamps a pipeline's error on the commands that had been answered too
	}
	r.topology.note(err)
	if err == nil {
		r.logKeyErrors(c.call.ReadReply(c.cmd.Val()))
		return nil
	}

	crossSlot := redis.HasErrorPrefix(err, "CROSSSLOT")
	if !crossSlot && !redis.IsTryAgainError(err) {
		unsent, err := classify(err, c.input.written)
		c.call.Fail(err, unsent)
		return err
	}
	// The keys lie in several slots, or in one that is moving. Each of them can be reached alone.
	c.call.Fail(batch.Transient{Err: err}, true)
	for _, op := range c.call.Ops {
		op.Alone = true
		if len(op.Parts) > 1 && (!crossSlot || len(c.call.Ops) == 1) {
			op.Err = script.ErrApart
		}
	}
	return nil
}

// logKeyErrors reports what the breaker never sees, such as a Redis that is out of memory.
func (r *Redis) logKeyErrors(failures []string) {
	for _, message := range failures {
		now, last := time.Now().Unix(), r.keyErrorLoggedAt.Load()
		if now-last < secondsBetweenKeyErrorLogs {
			return
		}
		err := script.KeyError(message)
		if !errors.Is(err, script.ErrWrongPeriod) && r.keyErrorLoggedAt.CompareAndSwap(last, now) {
			r.config.Logger.Error("redislimit: Redis failed a key", "error", err.Error())
		}
	}
}

// Probe implements [batch.Sender].
func (r *Redis) Probe(ctx context.Context, tag string) error {
	err := r.Send(ctx, []*script.Op{script.Probe(tag)})
	if errors.Is(err, redis.ErrClosed) {
		return batch.ErrGone
	}
	return err
}

func isNoScript(err error) bool {
	return errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT")
}

func hasAnyPrefix(err error, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}
