package transport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A node is a shard with its queue. The keys that have no known shard have a node too.
type node struct {
	backend *Redis
	shard   *redis.Client // or nil
	name    string
	route   *route
	queue   *batch.Queue
	tag     string // one that the shard held when last asked, under the back end's lock
}

// node returns the node of a shard that holds tag.
func (r *Redis) node(shard *redis.Client, tag string) *node {
	if n := (*r.nodes.Load())[shard]; n != nil {
		return n
	}
	return r.addNode(shard, tag)
}

func (r *Redis) addNode(shard *redis.Client, tag string) *node {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := (*r.nodes.Load())[shard]; n != nil {
		return n
	}
	nodes := r.retireNodes() // first, since the new node may take over a name
	n := &node{backend: r, shard: shard, name: r.topology.String(), route: r.whole, tag: strings.Clone(tag)}
	if shard != nil {
		n.name, n.route = uniqueName(shard, nodes), r.shardRoute(shard)
	}
	n.queue = batch.NewQueue(n.name, n, batch.Config{Timeout: r.config.Timeout, Logger: r.config.Logger, Sharded: shard != nil, Running: &r.running})
	if r.open.Err() != nil {
		n.queue.Close()
	}
	nodes = maps.Clone(nodes)
	nodes[shard] = n
	r.nodes.Store(&nodes)
	return n
}

// uniqueName is the shard's address, with its database if it has one, and a number if that is taken.
func uniqueName(shard *redis.Client, nodes map[*redis.Client]*node) string {
	address := shard.Options().Addr
	if db := shard.Options().DB; db != 0 {
		address = fmt.Sprintf("%s/%d", address, db)
	}
	name, others := address, slices.Collect(maps.Values(nodes))
	for i := 2; slices.ContainsFunc(others, func(n *node) bool { return n.name == name }); i++ {
		name = fmt.Sprintf("%s#%d", address, i)
	}
	return name
}

// currentNodes forgets the nodes that hold no keys any more, and returns the rest.
func (r *Redis) currentNodes() map[*redis.Client]*node {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.retireNodes()
}

// retireNodes is currentNodes for a caller that holds the lock.
func (r *Redis) retireNodes() map[*redis.Client]*node {
	nodes := maps.Clone(*r.nodes.Load())
	if r.open.Err() == nil {
		maps.DeleteFunc(nodes, func(_ *redis.Client, n *node) bool { return !n.holdsKeys() && n.queue.Retire() })
		r.nodes.Store(&nodes)
	}
	return nodes
}

func (n *node) holdsKeys() bool {
	topology := n.backend.topology
	// A node that has failed keeps its keys until another takes them over.
	if shard := topology.shardOf(n.tag); shard == n.shard || shard == nil {
		return true
	}
	tag, found := findTag(topology, func(shard *redis.Client) bool { return shard == n.shard })
	if found {
		n.tag = tag
	}
	return found
}

// EachNode calls visit with the state of every node that has been called and still holds keys, in order
// of name.
func (r *Redis) EachNode(visit func(name string, stats batch.Stats)) {
	byName := func(a, b *node) int { return strings.Compare(a.name, b.name) }
	for _, n := range slices.SortedFunc(maps.Values(r.currentNodes()), byName) {
		visit(n.name, n.queue.Stats())
	}
}

// Send implements [batch.Sender].
func (n *node) Send(ctx context.Context, ops []*script.Op, retry bool) error {
	r := n.backend
	if n.shard != nil && !retry {
		err := r.send(ctx, n.route, ops)
		if errors.Is(err, redis.ErrClosed) { // go-redis closes the client of a shard that has left
			for _, op := range ops {
				if op.Unsent && errors.Is(op.Err, redis.ErrClosed) {
					op.Err = batch.Transient{Err: op.Err}
				}
			}
		}
		return err
	}
	if err := r.topology.load(ctx); err != nil {
		_, err = classify(err, false)
		for _, op := range ops {
			op.Err, op.Unsent = err, true
		}
		return err
	}
	return r.send(ctx, r.routeOf(ops), ops)
}

// routeOf returns the route to the shard that now holds all of ops. If there is none, or a node has turned
// one of them away, it is the route through the user's client, which follows redirects.
func (r *Redis) routeOf(ops []*script.Op) *route {
	tag := ops[0].Parts[0].Tag
	first := r.topology.shardOf(tag)
	if first == nil {
		return r.whole
	}
	for _, op := range ops {
		if shard, shared := r.shardOf(op); shard != first || !shared || op.Alone {
			return r.whole
		}
	}
	return r.node(first, tag).route
}

// Probe implements [batch.Sender].
func (n *node) Probe(ctx context.Context, tag string) error {
	err := n.Send(ctx, []*script.Op{script.Probe(tag)}, false)
	if err != nil {
		n.backend.currentNodes() // probing stops once other nodes have taken over
	}
	if errors.Is(err, redis.ErrClosed) {
		return batch.ErrGone
	}
	return err
}
