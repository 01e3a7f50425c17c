package transport

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const secondsBetweenKeyErrorLogs = 60

// A trip is one attempt to run a batch. Its memory is reused.
type trip struct {
	backend *Redis
	via     *route
	client  redis.UniversalClient
	shared  bool // different tags share scripts

	plan     *script.Plan
	commands []*command
	unloaded []*command
}

// send gives each operation its answers or its error. It returns an error if the node answered none.
func (r *Redis) send(ctx context.Context, via *route, ops []*script.Op) error {
	t := r.trips.Get().(*trip)
	defer r.trips.Put(t)
	t.via, t.client, t.shared = via, r.bounded(via.client), via.shares(ops)

	commands := t.planCommands(ops)
	t.run(ctx, commands)

	var tripErr error
	answered := len(commands) == 0
	for _, c := range commands {
		if err := t.conclude(c); err != nil {
			tripErr = err
		} else {
			answered = true
		}
	}
	if tripErr != nil {
		r.topology.refresh() // go-redis looks for a new primary only for commands that it may retry
	}
	if answered {
		return nil
	}
	return tripErr
}

func (t *trip) planCommands(ops []*script.Op) []*command {
	t.plan.Reset()
	for _, op := range ops {
		switch {
		case t.shared:
			t.plan.Add(op, "")
		case spansTags(op):
			op.Err, op.Unsent = script.ErrApart, true
		default:
			t.plan.Add(op, op.Parts[0].Tag)
		}
	}
	calls := t.plan.Calls()
	for i := range calls {
		if i == len(t.commands) {
			t.commands = append(t.commands, new(command))
		}
		c := t.commands[i]
		c.call, c.undeclared, c.guarded = &calls[i], t.shared && t.via.clusterNode, isGoRedis(t.client)
	}
	return t.commands[:len(calls)]
}

// run sends the commands, and sends again those whose server lacks the script. On one server, the first
// command can load it for those behind. Behind a proxy, each may have to.
func (t *trip) run(ctx context.Context, commands []*command) {
	for _, loaders := range [...]int{0, 1, len(commands)} {
		t.process(ctx, commands, loaders)
		t.unloaded = t.unloaded[:0]
		for _, c := range commands {
			if isNoScript(c.cmd.Err()) {
				t.unloaded = append(t.unloaded, c)
			}
		}
		if commands = t.unloaded; len(commands) == 0 {
			return
		}
	}
}

// process sends the commands in one round trip, the first few with the script's source. Each holds its
// own reply or error afterwards.
func (t *trip) process(ctx context.Context, commands []*command, loaders int) {
	var err error
	switch {
	case len(commands) == 0:
	case len(commands) == 1 && !poolIsTaken(t.client):
		err = t.client.Process(ctx, commands[0].prepare(ctx, loaders > 0))
	default:
		pipe := t.client.Pipeline()
		for i, c := range commands {
			_ = pipe.Process(ctx, c.prepare(ctx, i < loaders)) // only queues
		}
		_, err = pipe.Exec(ctx)
	}
	for _, c := range commands {
		// A hook can fail a pipeline without marking its commands. The pipeline's error may be another
		// command's, so it says nothing about one that was written.
		if c.cmd.Err() == nil && !c.written {
			c.cmd.SetErr(cmp.Or(err, errNoReply))
		} else if c.cmd.Err() == nil && c.cmd.Val() == nil {
			c.cmd.SetErr(errNoReply)
		}
	}
}

// poolIsTaken reports whether the application holds all of a client's ordinary connections. Waiting for
// one would look like an outage, and pipelines have a pool of their own.
func poolIsTaken(client redis.UniversalClient) bool {
	plain, ok := client.(*redis.Client)
	if !ok {
		return false
	}
	stats := plain.PoolStats()
	return stats.IdleConns == 0 && int(stats.TotalConns) >= plain.Options().PoolSize
}

// conclude gives a command's operations their answers or their error. It returns an error that counts
// against the node.
func (t *trip) conclude(c *command) error {
	err := c.cmd.Err()
	switch {
	// go-redis stamps a pipeline's error on the commands that had been answered too.
	case c.written && c.cmd.Val() != nil:
		return t.readReply(c)
	case isCrossSlot(err) || redis.IsTryAgainError(err):
		t.sendKeysApart(c.call, err)
		return nil
	case t.via.clusterNode && hasAnyPrefix(err, "MOVED ", "ASK "):
		t.redirect(err, c.call.Ops...)
		return nil
	}
	unsent, forCallers := classify(err, c.written)
	c.call.Fail(forCallers, unsent)
	if isStrangeReply(err) {
		t.doubtSharing()
		// A proxy that reports one shard's failure is alive. An open breaker would fail the others' keys too.
		if t.via.isShardingProxy() {
			t.backend.logKeyErrors([]string{err.Error()})
			return nil
		}
	}
	return forCallers
}

func (t *trip) readReply(c *command) error {
	failures := c.call.ReadReply(c.cmd.Val())
	op := c.call.Ops[0]
	if garbled := op.Err != nil && !op.Unsent && !errors.Is(op.Err, script.ErrNotLocal); garbled {
		err := sanitize(cmp.Or(c.cmd.Err(), op.Err))
		c.call.Fail(err, false)
		t.doubtSharing()
		return err
	}
	if len(failures) == 0 {
		return nil
	}
	t.backend.logKeyErrors(failures)
	for _, op := range c.call.Ops {
		if op.Unsent && errors.Is(op.Err, script.ErrNotLocal) {
			t.redirect(op.Err, op)
		}
	}
	return nil
}

// redirect has operations that a Cluster node turned away sent again, declared and alone, through the
// client that follows redirects.
func (t *trip) redirect(cause error, ops ...*script.Op) {
	t.backend.topology.refresh()
	for _, op := range ops {
		op.Err, op.Unsent, op.Alone = batch.Transient{Err: cause}, true, true
	}
}

// sendKeysApart handles a call whose keys lie in several slots, or in one that is moving. Each of them
// can be reached alone.
func (t *trip) sendKeysApart(call *script.Call, cause error) {
	crossSlot := isCrossSlot(cause)
	if crossSlot && t.shared {
		t.via.sharing.record(sharded)
	}
	call.Fail(batch.Transient{Err: cause}, true)
	for _, op := range call.Ops {
		op.Alone = true
		if len(op.Parts) > 1 && (!crossSlot || len(call.Ops) == 1) {
			op.Err = script.ErrApart
		}
	}
}

// doubtSharing drops the evidence after a strange reply, which may be from a server that has changed.
func (t *trip) doubtSharing() {
	if t.shared {
		t.via.sharing.record(unproven)
	}
}

// logKeyErrors reports what the breaker never sees, such as a Redis that is out of memory.
func (r *Redis) logKeyErrors(failures []string) {
	for _, message := range failures {
		now, last := time.Now().Unix(), r.keyErrorLoggedAt.Load()
		if now-last < secondsBetweenKeyErrorLogs {
			return
		}
		err := script.KeyError(message)
		routine := errors.Is(err, script.ErrWrongPeriod) || errors.Is(err, script.ErrNotLocal)
		if !routine && r.keyErrorLoggedAt.CompareAndSwap(last, now) {
			r.config.Logger.Error("redislimit: Redis failed a key", "error", err.Error())
		}
	}
}
