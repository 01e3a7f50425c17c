package redistest

import (
	"context"
	"fmt"
	"net"

	"github.com/redis/go-redis/v9"
)

const nutcrackerConfig = `pool:
  listen: %s
  redis: true
  hash: murmur
  hash_tag: "{}"
  distribution: modula
  servers:
`

// StartNutcracker starts the nutcracker (twemproxy) on PATH in front of the
// shards, with "{}" as its hash tag, and returns its address. Reach it with
// [NutcrackerClient].
func StartNutcracker(t TB, shards ...*Server) string {
	t.Helper()
	path := Require(t, "nutcracker")
	addr := reserveAddress(t)
	_, statsPort, err := net.SplitHostPort(reserveAddress(t))
	must(t, "choosing a port for statistics", err)

	text := fmt.Appendf(nil, nutcrackerConfig, addr)
	for _, s := range shards {
		text = fmt.Appendf(text, "    - %s:1\n", s.Addr)
	}
	r, err := newProcess(path,
		[]string{"--conf-file", "pool.yml", "--stats-addr", loopback, "--stats-port", statsPort},
		files{"pool.yml": text})
	must(t, "preparing nutcracker", err)
	cleanup(t, r.remove)
	must(t, "starting nutcracker", serve(r, addr, nil))
	return addr
}

// NutcrackerClient returns a new client of the nutcracker at addr, closed when
// the test ends. A stock client can't connect: go-redis always opens with
// HELLO, and nutcracker hangs up on any command that it doesn't know.
func NutcrackerClient(t TB, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, DisableIdentity: true})
	c.AddHook(noHello{})
	closeAtEnd(t, c)
	return c
}

// noHello refuses HELLO as an old Redis would, and go-redis goes on without it.
type noHello struct{}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return unknownCommandError{}
		}
		return next(ctx, cmd)
	}
}

// unknownCommandError is a [redis.Error].
type unknownCommandError struct{}

func (unknownCommandError) Error() string { return "ERR unknown command" }
func (unknownCommandError) RedisError()   {}
