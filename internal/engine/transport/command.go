package transport

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// firstKeyPos is the place of the first key among the arguments of EVAL and EVALSHA.
const firstKeyPos = 3

var (
	errRewrite = errors.New("a hook of the Redis client sent a script again that may already have run")
	errNoReply = errors.New("the Redis client gave neither a reply nor an error")
)

// once is a command that go-redis never sends again after an error, since it may have run. It still
// follows MOVED, ASK and READONLY on a Cluster.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// A command is one script call, as go-redis sends it.
//
// It is also the script's last argument, whose bytes go-redis asks for each time that it writes them to a
// connection. So a caller that left before then is left out, and an error before then proves that nothing
// ran.
type command struct {
	call       *script.Call
	undeclared bool
	// guarded is set for go-redis's own clients, which ask for the bytes only to write them. A wrapper
	// may ask just to measure them.
	guarded bool

	cmd     *redis.Cmd
	input   []byte
	written bool
}

// MarshalBinary implements [encoding.BinaryMarshaler].
func (c *command) MarshalBinary() ([]byte, error) {
	if c.written && c.guarded && !isRefusal(c.cmd.Err()) {
		return nil, errRewrite
	}
	// go-redis leaves an earlier attempt's MOVED or failed dial on the command, even if the reply to this
	// one is lost. Only an error about the last write proves anything.
	c.cmd.SetErr(nil)
	c.written, c.input = true, c.call.AppendInput(c.input[:0])
	return c.input, nil
}

// String is what a tracing hook shows.
func (*command) String() string { return "…" }

// prepare makes the command to send: EVALSHA or, to load the script as well, EVAL.
func (c *command) prepare(ctx context.Context, load bool) redis.Cmder {
	call := c.call
	declared := len(call.Keys)
	if c.undeclared {
		declared = 0
	}
	args := make([]any, 0, firstKeyPos+len(call.Keys)+1)
	if load {
		args = append(args, "eval", call.Script.Source, declared)
	} else {
		args = append(args, "evalsha", call.Script.SHA, declared)
	}
	for _, key := range call.Keys {
		args = append(args, key)
	}
	c.cmd, c.written = redis.NewCmd(ctx, append(args, c)...), false
	c.cmd.SetFirstKeyPos(firstKeyPos)
	return once{c.cmd}
}

func isGoRedis(client redis.UniversalClient) bool {
	switch client.(type) {
	case *redis.Client, *redis.ClusterClient, *redis.Ring:
		return true
	}
	return false
}
