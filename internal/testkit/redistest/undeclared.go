package redistest

import (
	"bufio"
	"context"
	_ "embed"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed undeclared.lua
var undeclaredKeyCheck string

// RefuseUndeclaredKeys makes a node fail each command of a script on a key that
// isn't in KEYS, as Dragonfly does. No Redis has that setting, so a relay in
// front of the node rewrites the scripts. It holds for the connections that
// [Cluster.Dial] and [Cluster.Client] open from now on.
func (c *Cluster) RefuseUndeclaredKeys(t TB, node *Server) {
	t.Helper()
	guard := &keyGuard{upstream: c.route(node.Addr)}
	c.routes.Store(node.Addr, startRelay(t, guard.serve).addr)
}

// A keyGuard puts undeclaredKeyCheck in front of every script on its way to a server.
type keyGuard struct {
	upstream string
	sources  sync.Map // of the scripts that it has seen, by their SHA-1
}

func (g *keyGuard) serve(ctx context.Context, client net.Conn) {
	server, err := dial(ctx, g.upstream)
	if err != nil {
		return
	}
	var replies sync.WaitGroup
	replies.Go(func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	})
	defer replies.Wait()
	defer server.Close()

	commands := bufio.NewReader(client)
	for {
		command, err := readCommand(commands)
		if err != nil {
			return
		}
		g.rewrite(command)
		if writeCommand(server, command) != nil {
			return
		}
	}
}

func (g *keyGuard) rewrite(command []string) {
	if len(command) < 3 {
		return
	}
	remember := func(source string) { g.sources.Store(redis.NewScript(source).Hash(), source) }
	switch strings.ToLower(command[0]) {
	case "script":
		remember(command[2])
	case "eval":
		remember(command[1])
		command[1] = undeclaredKeyCheck + command[1]
	case "evalsha":
		if source, seen := g.sources.Load(command[1]); seen {
			command[0], command[1] = "eval", undeclaredKeyCheck+source.(string)
		} else {
			// The server may have it from another client, unchecked. This gets NOSCRIPT.
			command[1] = strings.Repeat("0", len(command[1]))
		}
	}
}
