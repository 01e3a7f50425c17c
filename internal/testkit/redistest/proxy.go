package redistest

import (
	"bufio"
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2/proto"
	"github.com/redis/go-redis/v9"
)

// A Proxy shards keys over servers as Envoy's Redis proxy does. It sends each
// command to the shard of its first key, and never looks at the other keys. It
// speaks only RESP2, and passes on a shard's answer to HELLO 2, so it describes
// itself as a standalone server.
type Proxy struct {
	// Addr is the address to dial.
	Addr string

	mu     sync.Mutex
	shards []string
}

// StartProxy starts a proxy in front of the given addresses, which may be those
// of servers or of links.
func StartProxy(t TB, shards ...string) *Proxy {
	t.Helper()
	p := &Proxy{shards: slices.Clone(shards)}
	p.Addr = startRelay(t, p.serve).addr
	return p
}

// AddShard adds a shard, for open connections too. Most hash tags then belong
// to another shard than before, and no data follows them.
func (p *Proxy) AddShard(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shards = append(p.shards, addr)
}

// Shard returns the address of the shard that a Redis key now belongs to.
func (p *Proxy) Shard(key string) string {
	shards := p.currentShards()
	return shards[crc32.ChecksumIEEE([]byte(hashTag(key)))%uint32(len(shards))]
}

// Client returns a new RESP2 client, closed when the test ends.
func (p *Proxy) Client(t TB) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: p.Addr, Protocol: 2})
	closeAtEnd(t, c)
	return c
}

func (p *Proxy) currentShards() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shards
}

func hashTag(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag
	}
	return key
}

func (p *Proxy) serve(ctx context.Context, client net.Conn) {
	commands, shards := bufio.NewReader(client), shardConns{}
	for {
		command, err := readCommand(commands)
		if err != nil {
			return
		}
		targets, reply := p.route(command)
		for _, addr := range targets {
			reply = shards.do(ctx, addr, command)
		}
		if _, err := io.WriteString(client, reply); err != nil {
			return
		}
	}
}

// route returns the shards that a command goes to, or else the proxy's own reply.
func (p *Proxy) route(command []string) (targets []string, reply string) {
	name, args := strings.ToLower(command[0]), command[1:]
	shards := p.currentShards()
	switch name {
	case "ping":
		return nil, proto.Inline("PONG")
	case "hello":
		if len(args) > 0 && args[0] != "2" {
			return nil, proto.Error("NOPROTO unsupported protocol version")
		}
		fallthrough
	case "time":
		return []string{shards[rand.IntN(len(shards))]}, ""
	case "script":
		return shards, ""
	case "client", "cluster", "command", "config", "info", "keys", "scan":
		return nil, proto.Error("ERR unknown command '" + name + "'")
	case "eval", "evalsha":
		if len(args) < 3 || args[1] == "0" {
			return nil, proto.Error("invalid request")
		}
		args = args[2:]
	}
	if len(args) == 0 {
		return nil, proto.Error("invalid request")
	}
	return []string{p.Shard(args[0])}, ""
}

// shardConns are one client's connections to the shards, by address.
type shardConns map[string]*shardConn

type shardConn struct {
	net.Conn
	replies *bufio.Reader
}

// do returns a shard's reply, or an error that leaves it open whether the command ran.
func (s shardConns) do(ctx context.Context, addr string, command []string) (reply string) {
	const failure = "upstream failure"
	if s[addr] == nil {
		conn, err := dial(ctx, addr)
		if err != nil {
			return proto.Error(failure)
		}
		s[addr] = &shardConn{conn, bufio.NewReader(conn)}
	}
	err := writeCommand(s[addr], command)
	if err == nil {
		reply, err = proto.Read(s[addr].replies)
	}
	if err != nil {
		_ = s[addr].Close()
		delete(s, addr)
		return proto.Error(failure)
	}
	return reply
}

func readCommand(r *bufio.Reader) ([]string, error) {
	raw, err := proto.Read(r)
	if err != nil {
		return nil, err
	}
	command, err := proto.ReadStrings(raw)
	if err == nil && len(command) == 0 {
		return nil, proto.ErrUnexpected
	}
	return command, err
}

// writeCommand sends a command in one write.
func writeCommand(w io.Writer, command []string) error {
	var b bytes.Buffer
	if err := proto.Write(&b, command); err != nil {
		return err
	}
	_, err := b.WriteTo(w)
	return err
}
