package conformance

import (
	"context"
	_ "embed" // for clock.lua
	"encoding"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed clock.lua
var clockPrelude string

// unknownScript is a digest that no server has, so that the limiter sends the script's source.
const unknownScript = "0000000000000000000000000000000000000000"

// A Clock shows the time that it was last set to. Its Hook makes it the clock of a real server.
type Clock struct {
	mu      sync.RWMutex // held for reading by trips in flight
	now     time.Time
	digests sync.Map // of a script, to that of the script with the prelude
}

// Now returns the time.
func (c *Clock) Now() time.Time {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.now
}

// Set sets the time, once no script is on its way with the old one.
func (c *Clock) Set(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = now
}

// Hook returns a hook under which the limiter's scripts get this clock's answer to TIME.
func (c *Clock) Hook() redis.Hook {
	return Around(func(commands []redis.Cmder, send func() error) error {
		c.mu.RLock()
		defer c.mu.RUnlock()
		for _, command := range commands {
			c.rewrite(command)
		}
		return send()
	})
}

// rewrite changes a command in place, so that go-redis routes and retries it as it would have.
func (c *Clock) rewrite(command redis.Cmder) {
	args := command.Args()
	input, isDecision := args[len(args)-1].(encoding.BinaryMarshaler)
	if !isDecision {
		return
	}
	if redirected, ok := input.(stamped); ok { // it has been through another node's hook
		args[len(args)-1] = stamped{redirected.input, c.now}
		return
	}
	args[len(args)-1] = stamped{input, c.now}

	script := args[1].(string)
	if command.Name() == "eval" {
		args[1] = clockPrelude + script
		c.digests.Store(redis.NewScript(script).Hash(), redis.NewScript(clockPrelude+script).Hash())
	} else if digest, ok := c.digests.Load(script); ok {
		args[1] = digest
	} else {
		args[1] = unknownScript
	}
}

// stamped is a script's input with the time after it.
type stamped struct {
	input encoding.BinaryMarshaler
	now   time.Time
}

// MarshalBinary implements [encoding.BinaryMarshaler].
func (s stamped) MarshalBinary() ([]byte, error) {
	input, err := s.input.MarshalBinary()
	return fmt.Appendf(nil, "%s%016d", input, s.now.UnixMicro()), err
}

// Around is a go-redis hook that wraps each trip of scripts, be it one or a pipeline.
type Around func(commands []redis.Cmder, send func() error) error

// DialHook implements [redis.Hook].
func (Around) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements [redis.Hook].
func (a Around) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, command redis.Cmder) error {
		if !isScript(command) {
			return next(ctx, command)
		}
		return a([]redis.Cmder{command}, func() error { return next(ctx, command) })
	}
}

// ProcessPipelineHook implements [redis.Hook].
func (a Around) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		if !isScript(commands[0]) {
			return next(ctx, commands)
		}
		return a(commands, func() error { return next(ctx, commands) })
	}
}

// isScript tells the limiter's trips from the handshakes that go-redis makes inside them.
func isScript(command redis.Cmder) bool {
	return command.Name() == "eval" || command.Name() == "evalsha"
}
