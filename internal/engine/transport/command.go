package transport

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// once is a command that go-redis never sends again after an error, since it may have run.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// A command is one script call, as go-redis sends it.
type command struct {
	call  *script.Call
	cmd   *redis.Cmd
	input input
}

// input is the script's argument. go-redis asks for its bytes as it writes them to a connection. So a
// caller that left before then is left out, and an error before then proves that nothing ran.
type input struct {
	call    *script.Call
	bytes   []byte
	written bool
}

// MarshalBinary implements [encoding.BinaryMarshaler].
func (in *input) MarshalBinary() ([]byte, error) {
	in.written, in.bytes = true, in.call.AppendInput(in.bytes[:0])
	return in.bytes, nil
}

// String is what a tracing hook shows.
func (*input) String() string { return "…" }

// prepare makes the command to send: EVALSHA or, to load the script as well, EVAL.
func (c *command) prepare(ctx context.Context, load bool) redis.Cmder {
	call := c.call
	c.input.call, c.input.written = call, false
	args := make([]any, 0, len(call.Keys)+4)
	if load {
		args = append(args, "eval", call.Script.Source, len(call.Keys))
	} else {
		args = append(args, "evalsha", call.Script.SHA, len(call.Keys))
	}
	for _, key := range call.Keys {
		args = append(args, key)
	}
	c.cmd = redis.NewCmd(ctx, append(args, &c.input)...)
	c.cmd.SetFirstKeyPos(3)
	return once{c.cmd}
}
