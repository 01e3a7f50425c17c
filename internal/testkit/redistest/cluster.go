package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

const slotCount = 16384

// clusterConfig fails over quickly and always, and keeps the other shards
// serving while one is dead.
const clusterConfig = baseConfig + `cluster-enabled yes
cluster-node-timeout 1000
cluster-replica-validity-factor 0
cluster-require-full-coverage no
cluster-migration-barrier 99
`

// A Cluster is a Redis Cluster.
type Cluster struct {
	// Servers are all the nodes: first those that began as primaries, in the
	// order of their slots, then those that began as replicas.
	Servers []*Server

	ids    map[*Server]string
	routes sync.Map // the address to dial in place of a node's
}

// StartCluster starts a cluster whose primaries share the slots evenly, and
// waits until every node is ready and knows the role of every other. The
// arguments are extra ones for each redis-server.
func StartCluster(t TB, primaries, replicasEach int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{
		Servers: start(t, primaries*(1+replicasEach), config{text: clusterConfig, args: args}),
		ids:     make(map[*Server]string),
	}
	for i, s := range c.Servers {
		id, err := s.do(t, "CLUSTER", "MYID").Text()
		must(t, "reading a node's id", err)
		c.ids[s] = id
		// Distinct epochs spare the nodes from settling collisions.
		s.do(t, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
	}
	for i, s := range c.Servers[:primaries] {
		first, last := i*slotCount/primaries, (i+1)*slotCount/primaries-1
		must(t, "assigning slots", s.admin.ClusterAddSlotsRange(context.Background(), first, last).Err())
	}
	// Introducing every pair is quicker than waiting for gossip.
	for i, s := range c.Servers {
		for _, other := range c.Servers[:i] {
			s.do(t, "CLUSTER", "MEET", loopback, other.port.number)
		}
	}

	replicas := c.Servers[primaries:]
	primaryID := func(replica int) string { return c.ids[c.Servers[replica%primaries]] }
	for i, s := range replicas {
		await(t, "a replica to meet its primary", func() error {
			return s.admin.ClusterReplicate(context.Background(), primaryID(i)).Err()
		})
	}
	for i, s := range replicas {
		s.awaitSync(t)
		c.awaitAll(t, "a replica to be known", func(node *Server) error {
			known, err := node.admin.Do(context.Background(), "CLUSTER", "REPLICAS", primaryID(i)).StringSlice()
			if err == nil && !strings.Contains(strings.Join(known, "\n"), c.ids[s]) {
				return fmt.Errorf("%s doesn't list %s", node.Addr, s.Addr)
			}
			return err
		})
	}
	c.awaitAll(t, "the cluster to form", func(s *Server) error {
		return errors.Join(s.reports(fmt.Sprint("cluster_slots_ok:", slotCount), "CLUSTER", "INFO"), serving(s))
	})
	return c
}

// Addrs returns the addresses of all the nodes.
func (c *Cluster) Addrs() []string {
	addrs := make([]string, len(c.Servers))
	for i, s := range c.Servers {
		addrs[i] = s.Addr
	}
	return addrs
}

// Client returns a new client with default options and [Cluster.Dial] as its
// dialer, closed when the test ends.
func (c *Cluster) Client(t TB) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Dialer: c.Dial})
	closeAtEnd(t, client)
	return client
}

// Link puts a link in front of a node, for the connections that [Cluster.Dial]
// opens from now on. The nodes still reach each other directly.
func (c *Cluster) Link(t TB, node *Server) *Link {
	t.Helper()
	link := StartLink(t, c.route(node.Addr))
	c.routes.Store(node.Addr, link.Addr)
	return link
}

// Dial is a dialer for go-redis that reaches a node through whatever
// [Cluster.Link] and [Cluster.RefuseUndeclaredKeys] have put in front of it.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, c.route(addr))
}

func (c *Cluster) route(addr string) string {
	if via, ok := c.routes.Load(addr); ok {
		return via.(string)
	}
	return addr
}

// Slot returns the slot of a Redis key, or of a hash tag in braces.
func (c *Cluster) Slot(t TB, key string) int {
	t.Helper()
	slot, err := c.anyNode(t).do(t, "CLUSTER", "KEYSLOT", key).Int()
	must(t, "finding a key's slot", err)
	return slot
}

// Primary returns the node that now owns the slot of key.
func (c *Cluster) Primary(t TB, key string) *Server {
	t.Helper()
	owner, err := c.owner(c.anyNode(t), c.Slot(t, key))
	must(t, "finding a key's primary", err)
	return owner
}

// Failover kills the primary of key, waits until every node knows that a
// replica has replaced it, and returns that replica. The vote needs at least
// three primaries. The old primary comes back as a replica if it is started.
func (c *Cluster) Failover(t TB, key string) *Server {
	t.Helper()
	old := c.Primary(t, key)
	old.Stop(t)
	return c.awaitSuccessor(t, key, old)
}

// Switchover has a replica trade places with the primary of key, as an
// operator would, and returns the new primary. No write is lost.
func (c *Cluster) Switchover(t TB, key string) *Server {
	t.Helper()
	old := c.Primary(t, key)
	i := slices.IndexFunc(c.Servers, func(s *Server) bool {
		return s.up() && s.reports("master_port:"+old.port.String(), "INFO", "replication") == nil
	})
	if i < 0 {
		t.Fatalf("redistest: %s has no replica", old.Addr)
	}
	c.Servers[i].awaitSync(t)
	c.Servers[i].do(t, "CLUSTER", "FAILOVER")
	return c.awaitSuccessor(t, key, old)
}

func (c *Cluster) awaitSuccessor(t TB, key string, old *Server) *Server {
	t.Helper()
	slot := c.Slot(t, key)
	c.awaitAll(t, "a replica to take over", func(s *Server) error {
		owner, err := c.owner(s, slot)
		if owner == old {
			return fmt.Errorf("%s still gives slot %d to %s", s.Addr, slot, old.Addr)
		}
		return errors.Join(err, serving(s))
	})
	return c.Primary(t, key)
}

// owner returns the primary of a slot, in the view of one node.
func (c *Cluster) owner(viewer *Server, slot int) (*Server, error) {
	ranges, err := viewer.admin.ClusterSlots(context.Background()).Result() //nolint:staticcheck // CLUSTER SHARDS needs Redis 7.0
	if err != nil {
		return nil, err
	}
	for _, r := range ranges {
		for s, id := range c.ids {
			if r.Start <= slot && slot <= r.End && r.Nodes[0].ID == id {
				return s, nil
			}
		}
	}
	return nil, fmt.Errorf("%s knows no owner of slot %d", viewer.Addr, slot)
}

func (c *Cluster) anyNode(t TB) *Server {
	t.Helper()
	i := slices.IndexFunc(c.Servers, (*Server).up)
	if i < 0 {
		t.Fatalf("redistest: no node of the cluster is up")
	}
	return c.Servers[i]
}

// awaitAll waits until each node that is up has passed check.
func (c *Cluster) awaitAll(t TB, what string, check func(*Server) error) {
	t.Helper()
	for _, s := range c.Servers {
		if s.up() {
			await(t, what, func() error { return check(s) })
		}
	}
}

func serving(s *Server) error { return s.reports("cluster_state:ok", "CLUSTER", "INFO") }
